"""The broker."""

import os
import signal
import time

from harness import HOST_NODE, PROMPT, Lab, case, docker, echoes, expect, given, soon
from helpers import attached, expect_output
from processes import daemons


def brokers(lab: Lab) -> list[int]:
    return daemons(lab, "__broker")


@case()
def commands_that_race_start_one_broker_and_it_ends_with_its_container(lab: Lab) -> None:
    lab.workspace("auto_ports = false")
    for broker in brokers(lab):
        os.kill(broker, signal.SIGKILL)
    given(soon(lambda: not brokers(lab)), "there is a broker already")
    expect_output(lab, "for n in $(seq 30); do dual run echo x & done | wc -l", "30", DUAL_TRANSPORT="stream")
    expect(len(brokers(lab)) == 1, "there is not one broker", brokers(lab))
    modes = lab.ok('stat -c %a "$DUAL_HOME"/run/sockets "$DUAL_HOME"/run/sockets/*.sock').split()
    expect(modes == ["700", "600"], "its socket is open to others", modes)
    given(docker("kill", lab.status()["id"]), "the container was not killed")
    expect(soon(lambda: not brokers(lab), PROMPT), "the broker outlived its container")


@case()
def killed_broker_is_replaced_and_nothing_runs_twice(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    job = lab.start("dual run sh -c 'echo >> ran; while echo >> beat; do sleep .1; done'")
    lab.await_file("beat")
    os.kill(*brokers(lab), signal.SIGKILL)
    seen = job.result(PROMPT)
    expect(seen.refused and not lab.keeps_growing("beat") and (lab.ws / "ran").read_text() == "\n", "the command was not ended once", seen)
    lab.serve(port)
    expect(echoes(lab.connect(port)), "the port did not come back")
    lab.ok("dual down")
    expect(soon(lambda: not brokers(lab) and "__supervise" not in docker("top", lab.tag), PROMPT), "something of dual's is left")


@case()
def direct_command_needs_no_broker_and_its_server_outlives_one(lab: Lab) -> None:
    port = lab.port()
    lab.workspace(f"ports = [{port}]")
    lab.serve(port)
    (broker,) = brokers(lab)
    os.kill(broker, signal.SIGSTOP)
    try:
        expect(lab.sh('node -e "$WHERE"', within=2).in_container, "a direct command waited for the broker")
    finally:
        os.kill(broker, signal.SIGKILL)
    given(soon(lambda: broker not in brokers(lab)), "the broker lives")
    lab.see_routed()
    expect(soon(lambda: lab.status()["ports"], PROMPT) and echoes(lab.connect(port)), "the port did not come back")


@case()
def stopped_command_holds_up_nothing_else(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    lab.serve(port)
    floods = [lab.start(f"exec dual run sh -c 'touch up{n}; exec yes' > /dev/zero") for n in range(3)]
    for n, flood in enumerate(floods):
        lab.await_file(f"up{n}")
        flood.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    expect_output(lab, "head -c 9000000 /dev/zero | dual run cat | wc -c", "9000000")
    expect(echoes(lab.connect(port)), "the port was held up")


@case()
def container_cannot_use_a_brokers_socket(lab: Lab) -> None:
    lab.workspace()
    lab.ok("node -e 0", DUAL_TRANSPORT="stream")
    before = brokers(lab)
    stop = 'net.connect(process.argv[1]).on("data", () => console.log("obeyed")).on("error", () => {}).write(Buffer.from([1, 0, 0, 0, 255, 255, 255, 255, 1]))'
    call = """cd "$DUAL_HOME/run/sockets"; {} -e "$STOP" *-*.sock"""
    expect_output(lab, "dual run sh -c \"$CALL\"", "", CALL=call.format("node"), STOP=stop)
    expect(brokers(lab) == before, "the container stopped the broker")
    expect_output(lab, call.format(HOST_NODE), "obeyed", STOP=stop)


@case()
def upgrade_moves_the_ports_and_lets_the_old_broker_finish(lab: Lab) -> None:
    port = lab.port()
    attached(lab, f"ports = [{port}]")
    lab.serve(port)
    connection = lab.connect(port)
    given(echoes(connection), "the port does not answer")
    lab.ok(f"cp '{lab.dual}' ~/dual; printf '\\1' | dd of=$HOME/dual bs=1 seek=48 conv=notrunc status=none; ~/dual setup --no-modify-path")
    lab.see_routed()
    given(len(brokers(lab)) == 2, "there is no second broker", brokers(lab))
    expect(echoes(connection) and echoes(lab.connect(port)), "the upgrade cut the port")
    lab.cleanup.close()
    docker("stop", "-t", "0", lab.tag)
    expect(soon(lambda: not brokers(lab), PROMPT), "a broker is left")
