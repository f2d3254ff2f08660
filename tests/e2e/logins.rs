//! Docker's Python SDK in the container, with a real registry and a credential helper of the host's.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::rig::{Rig, run, script};

tests! {
    needs ["engine", "root", "docker-registry", "htpasswd", "services"];
    the_sdk_inside_pulls_and_builds_with_the_hosts_login,
}

/// The registry on a rig's loopback, by the rig's name.
struct Registry<'a>(&'a str);

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        run(script("tests/rigs/registry").args(["down", self.0]));
    }
}

fn the_sdk_inside_pulls_and_builds_with_the_hosts_login() {
    let mut s = Sandbox::workspace("");
    let engine = Rig::of(&s);
    s.use_engine(&engine.up(&[]));
    let registry = Registry(&engine.name);
    let said = run(script("tests/rigs/registry").args(["up", registry.0]).env("ENGINE", &engine.name));
    let values: Vec<&str> = said.split_whitespace().filter_map(|word| Some(word.split_once('=')?.1)).collect();
    let [host, user, password] = values[..] else { panic!("the registry printed {said}") };

    let (login, listed) = (json!({ "Username": user, "Secret": password }), json!({ host: user }));
    let helper = format!("case $1 in list) echo '{listed}' ;; get) [ \"$(cat)\" = {host} ] && echo '{login}' ;; esac");
    s.program("../bin/docker-credential-desktop", &format!("#!/bin/sh\n{helper}"));
    s.write("../home/.docker/config.json", r#"{"auths": {}, "credsStore": "desktop"}"#);
    s.write("Dockerfile", &format!("FROM {host}/app\nLABEL built=yes"));
    s.ok(&format!("tar -c Dockerfile | docker import - {host}/app; docker push {host}/app"));
    s.ok(&format!("DUAL_ALLOW=remove docker rmi {host}/app"));

    s.configure("image = 'host'\ndocker = 'own'");
    let sdk = |transport: &str, call: &str| {
        let variables = format!("DUAL_TRANSPORT={transport} PYTHONPATH=/opt/dual-ci/docker-clients/python");
        let program = format!("import docker; print(docker.from_env().images.{call})");
        s.ok(&format!("{variables} dual run /usr/bin/python3 -c \"{program}\""))
    };
    assert_eq!(sdk("direct", &format!("pull('{host}/app').tags[0]")), format!("{host}/app:latest"));
    assert_eq!(sdk("stream", "build(path='.', pull=True)[0].labels['built']"), "yes");
}
