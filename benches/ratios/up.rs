//! Compares a `dual up` that has nothing to do with a plain `docker compose up -d` that has nothing to do.

use std::process::Stdio;

use super::support::servers::free_port;
use super::{command, race, real, slower_with_goal, time};

/// One service has a health check, and the other has only a port.
const COMPOSE: &str = r#"
services:
  db:
    image: IMAGE
    init: true
    command: [sleep, "3600"]
    env_file: .env
    volumes: ["data:/data"]
    healthcheck: { test: [CMD, "true"], interval: 5s }
  cache:
    image: IMAGE
    init: true
    command: [httpd, -f, -p, "80"]
    ports: ["127.0.0.1:${PORT}:80"]
volumes: { data: {} }
"#;
const SETTINGS: &str = "docker = 'own'\nservices = ['db', 'cache']\n[servers]\nweb = 'httpd -f -p 127.0.0.1:PORT'";

pub fn measure(image: &str) {
    // Each side has a stack of its own, because dual and a plain compose would replace each other's containers.
    let (ours, plain) = ("../up-with-dual", "../up-plain");
    for directory in [ours, plain] {
        let project = format!("{}-{}", &directory[3..], std::process::id());
        std::fs::create_dir_all(directory).unwrap();
        std::fs::write(format!("{directory}/compose.yaml"), COMPOSE.replace("IMAGE", image)).unwrap();
        std::fs::write(format!("{directory}/.env"), format!("COMPOSE_PROJECT_NAME={project}\nPORT={}\n", free_port()))
            .unwrap();
    }
    let run = |directory: &str, program: &std::path::Path, arguments: &[&str]| {
        time(command(program, arguments).current_dir(directory).stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let (dual, docker) = (std::path::Path::new("dual"), real("docker"));
    let settings = format!("image = '{image}'\n{}", SETTINGS.replace("PORT", &free_port().to_string()));
    std::fs::write(format!("{ours}/.dual.toml"), settings).unwrap();
    run(ours, dual, &["trust"]);
    let times = race((15, 3), [&|| run(ours, dual, &["up"]), &|| run(plain, &docker, &["compose", "up", "-d"])]);
    slower_with_goal("`dual up` with nothing to do", "`docker compose up -d`", times, (1.5, 0.5));

    run(ours, dual, &["down"]);
    for directory in [ours, plain] {
        run(directory, &docker, &["compose", "down", "--volumes"]);
    }
}
