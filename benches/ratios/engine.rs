//! Compares docker called from a workspace with the same client on the host.

use std::process::Stdio;

use super::{GIBIBYTE, broker_of, command, docker, megabytes, memory, race, real, slower, time, workspace};

pub fn measure(image: &str) {
    workspace("../engine", "docker = 'own'");
    let root = std::fs::canonicalize("..").unwrap();
    let label = format!("dual-test={}", root.display());
    // The data goes to a volume, so that the storage driver's speed does not hide dual's.
    let id = docker(&["run", "-d", "--label", &label, "-v", "/data", image, "sleep", "3600"]);
    std::fs::File::create("../engine/big").unwrap().set_len(GIBIBYTE as u64).unwrap();

    let client = real("docker").display().to_string();
    // Each entry has the program that runs a script, and the way in which the script calls docker.
    let ways: [(&str, &[&str], &str); 3] = [
        ("through the socket", &["dual", "run", "sh"], &client),
        ("called inside", &["dual", "run", "sh"], "docker"),
        ("typed on the host under \"own\"", &["sh"], "docker"),
    ];
    for (what, line, turns) in [
        ("10 times `docker ps`", "for turn in 0 1 2 3 4 5 6 7 8 9; do $0 ps; done".into(), 21),
        ("1 GiB in by `docker cp`", format!("$0 cp big {id}:/data"), 9),
        ("1 GiB out by `docker cp`", format!("$0 cp {id}:/data/big -"), 9),
    ] {
        let run = |shell: &[&str], docker: &str| {
            time(
                command(shell[0], &shell[1..])
                    .args(["-ec", &line, docker])
                    .current_dir("../engine")
                    .stdout(Stdio::null()),
            )
        };
        for (way, shell, docker) in ways {
            slower(
                &format!("{what}, {way}"),
                "without dual",
                race((turns, 1), [&|| run(shell, docker), &|| run(&["sh"], &client)]),
                1.3,
            );
        }
    }
    memory("The broker's peak meanwhile", megabytes(&broker_of("../engine"), "VmHWM"), 16.0);
    docker(&["rm", "-fv", &id]);
}
