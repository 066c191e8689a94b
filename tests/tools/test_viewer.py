"""Drives the page of troupe-trace view in headless Chromium."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.tools.traces import (
    HOSTILE_NAME,
    WrittenTrace,
    branching_request,
    record_pipeline,
    save_blocks,
    troupe_trace,
)


@pytest.fixture
def view(browser):
    """Opens a trace's page, which must then log nothing and fetch nothing."""
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    troubles = []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request))

    def open_page(trace=None):
        assert not trace or troupe_trace("view", trace, "-o", "page.html").returncode == 0
        page.goto(Path("page.html").resolve().as_uri())
        settle(page)
        return page

    yield open_page
    settle(page)
    page.close()
    assert troubles == []


def settle(page):
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def shown_span(page):
    settle(page)
    return page.evaluate("() => [timeline.view.start, timeline.view.end]")


def point_at(page, time, row):
    settle(page)
    box = page.locator("#timeline").bounding_box()
    x, y = page.evaluate("([t, r]) => [timeline.xOf(t), timeline.yOf(r) + 10]", [time, row])
    return box["x"] + x, box["y"] + y


def picture(page):
    settle(page)
    return page.evaluate("() => canvas.toDataURL()")


def test_zooms_about_the_pointer_and_moves(view):
    page = view(branching_request().save("t.json"))
    x, y = point_at(page, 50, 0)
    page.mouse.move(x, y)
    page.mouse.wheel(0, -400)
    start, end = shown_span(page)
    assert end - start < 50
    assert point_at(page, 50, 0)[0] == pytest.approx(x, abs=3)
    page.mouse.down()
    page.mouse.move(x - 200, y, steps=4)
    page.mouse.up()
    assert shown_span(page)[0] > start
    page.keyboard.press("0")
    start, end = shown_span(page)
    assert start <= 0 < 101 <= end


def test_selects_a_slice_and_walks_back_to_its_sender(view):
    page = view(branching_request().save("t.json"))
    details = page.locator("#details")
    page.mouse.click(*point_at(page, 50, 2))
    expect(details).to_contain_text("dense (launch)")
    expect(details).to_contain_text("MatMul")
    page.mouse.click(*point_at(page, 97, 0))
    for key, title in (("b", "slow"), ("b", "fork"), ("ArrowRight", "quick")):
        page.keyboard.press(key)
        expect(details).to_contain_text(f"{title} (handler)")
    page.keyboard.press("f")
    assert shown_span(page) == pytest.approx([20, 30], abs=1)


def test_a_request_lights_up_its_critical_path(view):
    page = view(branching_request().save("t.json"))
    page.locator(".request").click()
    expect(page.locator("#details")).to_contain_text("model 42: 100 µs")
    expect(page.locator("#details")).to_contain_text("waiting for memory10 µs (10%)")
    lit = page.evaluate("() => timeline.lit.flatMap(row => row.members.map(s => labelOf(s).name))")
    assert sorted(lit) == ["dense", "fork", "join", "slow"]


def test_searches_slices_and_requests(view):
    page = view(record_pipeline("flood"))
    expect(page.locator(".request").first).to_contain_text("query 112")
    expect(page.locator("#findings")).to_contain_text("flooded mailbox of 'lookup'")
    plain = picture(page)
    page.keyboard.type("/REPLY")
    expect(page.locator("#matches")).to_have_text("20 found")
    assert picture(page) != plain
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("reply (handler)")
    page.locator("#search").fill("query 107")
    expect(page.locator(".request")).to_have_count(1)
    page.keyboard.press("Escape")
    expect(page.locator(".request")).to_have_count(20)


def test_other_views_and_the_dark_theme(view):
    page = view(branching_request().save("t.json"))
    pictures = {picture(page)}
    for key in "2t":
        page.keyboard.press(key)
        pictures.add(picture(page))
    assert len(pictures) == 3
    page.keyboard.press("3")
    expect(page.locator("#graph .edge")).to_have_count(4)
    page.locator("#graph .box", has_text="fork").click()
    expect(page.locator("#details")).to_contain_text("then 0, else 1")
    page.keyboard.press("4")
    expect(page.locator("#tables")).to_contain_text("Memory at its peak of 96 bytes")


def test_names_stay_text(view):
    page = view(record_pipeline("slow", HOSTILE_NAME))
    for key in "j2345":
        page.keyboard.press(key)
    for part in ("#findings", "#details", "#graph", "#tables", "#subject"):
        expect(page.locator(part)).to_contain_text("</script><img src=x")
    expect(page.locator("img")).to_have_count(0)


def test_an_empty_trace_takes_every_key(view):
    page = view(WrittenTrace().save("t.json"))
    for key in [*"wsadbf0jkn234561", "ArrowLeft", "/", "x", "Enter", "Escape", "?"]:
        page.keyboard.press(key)
    expect(page.locator("#help")).to_be_visible()


def test_a_mailbox_fills_while_its_actor_stalls(view):
    trace = WrittenTrace()
    trace.slice("handler", "stalled", 0, 100, sent=0, from_=1000)
    for i in range(5):
        trace.slice("handler", "stalled", 100 + i, 101 + i, sent=10 * i + 10, from_=1000)
    page = view(trace.save("t.json"))
    depths = page.evaluate("() => [5, 25, 90, 102.5, 105].map(t => allMailboxes.largest(t, t))")
    assert depths == [0, 2, 5, 2, 0]


def test_zoomed_out_a_bar_is_as_tall_as_its_thread_is_busy(view):
    trace = WrittenTrace()
    for start in range(0, 400_000, 100):
        trace.slice("handler", "idle", start, start + 0.4, 1)
        trace.slice("handler", "busy", start, start + 99, 2)
    painted = """() => {
        const { data } = timeline.pen.getImageData(613, timeline.yOf(0), 1, 2 * ROW_HEIGHT);
        const alphas = data.filter((_, i) => i % 4 === 3);
        return [0, ROW_HEIGHT].map(top => alphas.slice(top, top + 21).filter(Boolean).length);
    }"""
    idle, busy = view(trace.save("t.json")).evaluate(painted)
    assert 0 < idle <= 3 < 15 <= busy


def test_a_range_has_totals_that_sort(view):
    page = view(branching_request().save("t.json"))
    page.keyboard.down("Shift")
    page.mouse.move(*point_at(page, 22, 0))
    page.mouse.down()
    page.mouse.move(*point_at(page, 60, 0), steps=3)
    page.mouse.up()
    page.keyboard.up("Shift")
    names = page.locator("#details td:first-child")
    expect(names).to_have_text(["slow", "dense", "quick", "join"])
    times = page.locator("#details td:nth-child(3)").all_inner_texts()
    assert [float(time.split()[0]) for time in times] == pytest.approx([35, 30, 8, 1], abs=0.3)
    page.locator("#details th", has_text="name").click()
    expect(names).to_have_text(["dense", "join", "quick", "slow"])


def test_tables_sort_by_amount_and_not_by_text(view):
    trace = WrittenTrace()
    for tid, (name, length) in enumerate((("b", 900), ("a", 2000), ("c", 0.95)), 1):
        trace.slice("handler", name, 0, length, tid)
    page = view(trace.save("t.json"))
    page.keyboard.press("4")
    table = page.locator("#tables table").first
    for order in ("abc", "cba"):
        table.get_by_role("button", name="time", exact=True).click()
        expect(table.locator("td:first-child")).to_have_text(list(order))


def test_charts_lead_to_requests_and_slices(view):
    page = view(record_pipeline("slow"))
    assert page.evaluate("() => timeline.plots.at(-1).name") == "balance"
    page.keyboard.press("5")
    bins = page.locator("#charts .bin")
    assert sum(int(text.split()[0]) for text in bins.all_text_contents()) == 20
    bins.last.click()
    expect(page.locator("#requests")).to_contain_text("query 112")
    page.keyboard.press("5")
    page.locator("#charts circle").last.dispatch_event("click")
    expect(page.locator("#timeline")).to_be_visible()
    page.keyboard.press("5")
    page.locator("#subject").select_option(label="span: search")
    bins.last.click()
    expect(page.locator("#details")).to_contain_text("search (span)")
    expect(page.locator("#details")).to_contain_text("query 112")


def arrows_between_launches(page):
    return page.evaluate("""() => {
        const within = part => [
            ...[...part.edges.values()].map(e => [e.from, e.to].map(i => part.children[i].title)),
            ...part.children.flatMap(within)];
        return within(plans[0].root).map(ends => ends.join(" > ")).sort();
    }""")


def test_a_models_actor_opens_its_launches(view, troupe):
    call = ("bench", save_blocks(2, side=256), "--seconds", 0, "--trace", "t.json")
    assert troupe(*call).returncode == 0
    page = view("t.json")
    page.keyboard.press("3")
    page.locator("#graph .box", has_text="open").first.click()
    expect(page.locator("#model")).to_be_visible()
    page.locator("#launches .entry", has_text="/net/block.1/out").click()
    expect(page.locator("#model .chosen")).to_contain_text("MatMul +1")
    details = page.locator("#details")
    for fact in ("/net/block.1/relu", "on cpu", "float32", "[256, 256] [256, 256] → [256, 256]"):
        expect(details).to_contain_text(fact)
    rate, best = re.search(r"GFLOP/s([\d.]+) .*?best: ([\d.]+)", details.text_content()).groups()
    assert 0 < float(rate) <= float(best)
    traced = arrows_between_launches(page)
    assert troupe("inspect", "blocks.json", "-o", "page.html").returncode == 0
    assert arrows_between_launches(view()) == traced
    assert traced == ["block.0 > block.1", *["in > mid"] * 2, *["in > out"] * 2, *["mid > out"] * 2]


@pytest.mark.parametrize("separator", ["/", "_"])
def test_a_thousand_launches_fold_to_a_few_boxes(view, troupe, separator):
    model = save_blocks(334, separator=separator)
    assert troupe("inspect", model, "-o", "page.html").returncode == 0
    page = view()
    expect(page.locator("#plan")).to_contain_text("1002 launches")
    boxes = page.locator("#model .box")
    folded = boxes.count()
    assert 10 < folded <= 40
    page.locator("#model .box.scope").last.click()
    assert folded < boxes.count() <= folded + 32
    page.locator("#model .frame.chosen > text").click()
    expect(boxes).to_have_count(folded)


def test_a_models_names_stay_text(view, troupe):
    name = json.dumps("<img src=x onerror=alert(1)></script>")[1:-1]
    model = Path(save_blocks(1))
    model.write_text(model.read_text().replace("/mid", name))
    assert troupe("inspect", model, "-o", "page.html").returncode == 0
    page = view()
    page.locator("#launches .entry", has_text="<img").click()
    for part in ("#model", "#details"):
        expect(page.locator(part)).to_contain_text(name)
    expect(page.locator("img")).to_have_count(0)


def test_a_trace_with_no_kernel_descriptions_shows_its_launches(view):
    page = view(branching_request().save("t.json"))
    page.keyboard.press("6")
    expect(page.locator("#model .launch")).to_contain_text("MatMul · 100%")
