%% The work that driver.h describes. The emulator's +S flag sets the workers. Erlang has no outside
%% threads, so the funnel's senders are processes.
-module(actors).
-export([main/1]).

-define(FAN_OUT, 10).

%% As in service.c.
main(["echo"]) ->
    Options = [binary, {ip, loopback}, {active, true}, {nodelay, true}, {backlog, 1000}],
    {ok, Listener} = gen_tcp:listen(0, Options),
    {ok, Port} = inet:port(Listener),
    io:format("~b~n", [Port]),
    spawn(fun() -> accept(Listener) end),
    io:get_line(""),
    halt();
main([Work | Sizes]) ->
    Start = now_ns(),
    Checksum = run(Work, [list_to_integer(Size) || Size <- Sizes]),
    io:format("~b ~b~n", [now_ns() - Start, Checksum]),
    halt().

run("ring", [Count, Tokens, Hops, WorkNs]) ->
    End = self(),
    Start = fun() -> receive {next, Next} -> pass(Next, End, Hops, WorkNs) end end,
    Stations = list_to_tuple([spawn(Start) || _ <- lists:seq(1, Count)]),
    [element(I, Stations) ! {next, element(I rem Count + 1, Stations)} || I <- lists:seq(1, Count)],
    [element(I * Count div Tokens + 1, Stations) ! 0 || I <- lists:seq(0, Tokens - 1)],
    sum(Tokens, 0);
run("funnel", [Senders, Messages]) ->
    %% The documented setting for a process with many senders and a long queue.
    process_flag(message_queue_data, off_heap),
    Sink = self(),
    [spawn(fun() -> pour(Sink, 0, Messages) end) || _ <- lists:seq(1, Senders)],
    sum(Senders * Messages, 0);
run("tree", [Leaves]) ->
    sprout(self(), 0, Leaves),
    sum(1, 0).

accept(Listener) ->
    {ok, Socket} = gen_tcp:accept(Listener),
    spawn(fun() -> accept(Listener) end),
    echo(Socket).

echo(Socket) ->
    receive
        {tcp, Socket, Bytes} -> gen_tcp:send(Socket, Bytes), echo(Socket);
        _ -> ok
    end.

now_ns() -> erlang:monotonic_time(nanosecond).

work_for(0) -> ok;
work_for(Nanoseconds) -> work_until(now_ns() + Nanoseconds).

work_until(End) -> now_ns() >= End orelse work_until(End).

sum(0, Sum) -> Sum;
sum(Awaited, Sum) -> receive Value -> sum(Awaited - 1, Sum + Value) end.

pass(Next, End, Hops, WorkNs) ->
    receive
        Made ->
            work_for(WorkNs),
            if Made + 1 < Hops -> Next; true -> End end ! Made + 1,
            pass(Next, End, Hops, WorkNs)
    end.

pour(_, Messages, Messages) -> ok;
pour(Sink, Value, Messages) ->
    Sink ! Value,
    pour(Sink, Value + 1, Messages).

sprout(Parent, First, Leaves) -> spawn(fun() -> Parent ! grow(First, Leaves) end).

grow(First, 1) -> First;
grow(First, Leaves) ->
    Share = Leaves div ?FAN_OUT,
    [sprout(self(), First + I * Share, Share) || I <- lists:seq(0, ?FAN_OUT - 1)],
    sum(?FAN_OUT, 0).
