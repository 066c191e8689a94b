"""The streaming example, started here on free loopback ports.

As a program, this holds STREAMS real-time streams for SECONDS and prints how late the answers came.
"""

import resource
import select
import socket
import struct
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np

from tests.models.inputs import voice
from tests.models.reference import reference_session
from tests.models.troupe import BUILD
from tests.models.zoo import model_path

LOOPBACK = "127.0.0.1"
RATE, CHUNK, CONTEXT = 16000, 512, 64
PACKET = 4  # Chunks that a client sends at once.
PERIOD = PACKET * CHUNK / RATE
VOICES = 4


@contextmanager
def streaming():
    """Gives a function that connects to the audio port, and one for the event port."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    command = [BUILD / "examples" / "streaming", model_path("silero_vad"), "0", "0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        ExitStack() as opened,
    ):
        try:
            ports = [int(word) for word in process.stdout.readline().split() if word.isdigit()]
            yield [
                lambda port=port: opened.enter_context(
                    socket.create_connection((LOOPBACK, port), 60)
                )
                for port in ports
            ]
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def expected_answers(chunks):
    session = reference_session(model_path("silero_vad"))
    answers, state, context = [], np.zeros((2, 1, 128), np.float32), np.zeros(CONTEXT, np.float32)
    for chunk in chunks:
        if np.isnan(chunk).any():
            answer, state, context = np.nan, np.zeros_like(state), np.zeros_like(context)
        else:
            feeds = {"input": np.append(context, chunk)[None], "state": state, "sr": np.array(RATE)}
            output, state = session.run(None, feeds)
            answer, context = output.item(), chunk[-CONTEXT:]
        answers.append(answer)
    return np.array(answers)


def hold_streams(count, packets):
    """One client in 50 resets its connection halfway, and one in 50 makes its actor fail.

    Checks every answer of those that stay, and returns how long each packet's answers took.
    """
    length = packets * PACKET
    sound = voice(RATE, (length + 5 * VOICES) * CHUNK).reshape(-1, CHUNK)
    voices = [sound[5 * n :][:length].copy() for n in range(VOICES + 1)]
    voices[VOICES][length // 2 + 1, 7] = np.nan
    expected = [expected_answers(chunks) for chunks in voices]
    data = [[packet.tobytes() for packet in chunks.reshape(packets, -1)] for chunks in voices]
    kinds = [VOICES if n % 50 == 1 else n % VOICES for n in range(count)]
    with streaming() as (connect, _), select.epoll() as ready:
        clients = {n: connect() for n in range(count)}
        numbers = {client.fileno(): n for n, client in clients.items()}
        for client in clients.values():
            client.settimeout(None)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            ready.register(client, select.EPOLLIN)
        answers, delays = [b""] * count, []
        awaited, sent, began = count * packets, 0, time.monotonic()
        while awaited:
            due = min((time.monotonic() - began) / PERIOD * count, count * packets)
            while sent < due:
                packet, n = divmod(sent, count)
                sent += 1
                if n % 50 == 0 and packet == packets // 2:
                    clients[n].send(data[0][0][:3000])
                    clients[n].setsockopt(
                        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                    )
                    clients.pop(n).close()
                    awaited -= packets - len(answers[n]) // (4 * PACKET)
                elif n in clients:
                    clients[n].sendall(data[kinds[n]][packet])
            time.sleep(0.002)
            assert time.monotonic() < began + packets * PERIOD + 120
            for fd, _ in ready.poll(0):
                n = numbers[fd]
                before = len(answers[n]) // (4 * PACKET)
                more = clients[n].recv(4096)
                assert more, f"stream {n} was closed"
                answers[n] += more
                for packet in range(before, len(answers[n]) // (4 * PACKET)):
                    delays.append(time.monotonic() - began - (packet + n / count) * PERIOD)
                    awaited -= 1
    got = np.array([np.frombuffer(answers[n], np.float32) for n in clients])
    np.testing.assert_allclose(got, [expected[kinds[n]] for n in clients], rtol=0, atol=1e-4)
    return delays


def test_two_thousand_streams_lose_no_chunk_while_clients_drop_and_actors_fail():
    hold_streams(2000, packets=4)


def test_subscribers_hear_when_speech_starts_and_ends():
    chunks = voice(RATE, 64 * CHUNK).reshape(-1, CHUNK)
    events, speaks = [], False
    for n, probability in enumerate([*expected_answers(chunks), 0]):
        if speaks != (probability >= (0.35 if speaks else 0.5)):
            speaks = not speaks
            events.append(f"{'start' if speaks else 'end'} {32 * n}")
    assert len(events) >= 2
    with streaming() as (connect, subscribe):
        subscribers = [subscribe(), subscribe()]
        # No reply says when a subscription has begun, so streams speak until both have heard one.
        while len(select.select(subscribers, [], [], 0.05)[0]) < len(subscribers):
            connect().sendall(chunks.tobytes())
        client = connect()
        client.sendall(chunks.tobytes())
        client.shutdown(socket.SHUT_WR)
        own = f"{client.getsockname()[1]} "
        for subscriber in subscribers:
            with subscriber.makefile() as lines:
                heard = (line.removeprefix(own).strip() for line in lines if line.startswith(own))
                assert [next(heard) for _ in events] == events


def test_a_stream_that_keeps_failing_is_closed_alone():
    with streaming() as (connect, _):
        good, bad = connect(), connect()
        bad.sendall(np.full(6 * CHUNK, np.inf, np.float32).tobytes())
        with bad.makefile("rb") as answers:
            assert np.isnan(np.frombuffer(answers.read(), np.float32)).tolist() == [True] * 6
        good.sendall(bytes(4 * CHUNK))
        assert 0 <= np.frombuffer(good.recv(4), np.float32)[0] < 0.5


def test_a_subscriber_that_leaves_in_silence_is_closed():
    with streaming() as (_, subscribe):
        subscriber = subscribe()
        subscriber.shutdown(socket.SHUT_WR)
        assert subscriber.recv(1) == b""


if __name__ == "__main__":
    streams, seconds = map(int, sys.argv[1:])
    late = np.percentile(hold_streams(streams, int(seconds / PERIOD)), [50, 99, 100]) * 1000
    print("answers after {:.0f} ms; p99 {:.0f} ms; at worst {:.0f} ms".format(*late))
