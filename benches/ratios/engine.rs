//! docker from a workspace, beside the same client on the host.

use std::process::{Command, Stdio};

use super::{GIBIBYTE, broker_of, command, docker, megabytes, memory, race, real, slower, time, workspace};

pub fn measure(image: &str) {
    workspace("../engine", "docker = 'own'");
    let root = std::fs::canonicalize("..").unwrap();
    let label = format!("dual-test={}", root.display());
    // In a volume, so that the storage driver's speed does not hide dual's.
    let id = docker(&["run", "-d", "--label", &label, "-v", "/data", image, "sleep", "3600"]);
    std::fs::File::create("../engine/big").unwrap().set_len(GIBIBYTE as u64).unwrap();

    let client = real("docker").unwrap().display().to_string();
    let ways: [(&str, &[&str]); 3] = [
        ("through the socket", &["dual", "run", &client]),
        ("called inside", &["dual", "run", "docker"]),
        ("typed on the host under \"own\"", &["docker"]),
    ];
    let (inward, outward) = (format!("{id}:/data"), format!("{id}:/data/big"));
    let lines: [(&str, &[&str], (usize, usize)); 3] = [
        ("`docker ps`", &["ps"], (15, 5)),
        ("1 GiB in by `docker cp`", &["cp", "big", &inward], (5, 1)),
        ("1 GiB out by `docker cp`", &["cp", &outward, "-"], (5, 1)),
    ];
    for (what, arguments, turns) in lines {
        let run = |mut command: Command| time(command.args(arguments).current_dir("../engine").stdout(Stdio::null()));
        for (way, words) in ways {
            let times = race(turns, [&|| run(command(words[0], &words[1..])), &|| run(command(&client, &[]))]);
            slower(&format!("{what}, {way}"), "without dual", times, 1.3);
        }
    }
    memory("The broker's peak meanwhile", megabytes(&broker_of("../engine"), "VmHWM"), 16.0);
    docker(&["rm", "-fv", &id]);
}
