//! Fuzzes the proxy with a client's bytes, in front of an engine that only takes notes.
//! The first byte says whether the key is "own", and the second the size of the pieces.

use std::cell::RefCell;
use std::path::Path;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::Proxy;
use crate::common::model::invocation::Invocation;
use crate::common::proto::link;
use crate::host::docker::owner::{OWNER, Owner};
use crate::host::engine::Client as EngineClient;
use crate::host::policy::Class;
use crate::host::policy::api::{Target, class_of_update, field};
use crate::host::policy::socket::Client;
use crate::host::state::Home;

/// The engine has these two containers, networks and volumes. The first is the workspace's own.
const THINGS: [&str; 2] = ["mine", "theirs"];

#[derive(Debug, PartialEq)]
struct Received {
    method: String,
    target: String,
    body: Vec<u8>,
}

pub fn check(input: &[u8]) {
    let [mode, size, bytes @ ..] = input else { return };
    // Under "own" the proxy tries a container's ports on the host. Chunks and escapes could hide the word.
    let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
    let is_own = mode % 2 == 1 && !["port", "chunked", "\\u"].iter().any(|word| text.contains(word));

    let scratch = tempfile::tempdir().unwrap();
    let (home, root) = (Home { root: scratch.path().join("home") }, scratch.path().join("app"));
    std::fs::create_dir_all(root.join(".git")).and_then(|()| std::fs::create_dir(&home.root)).unwrap();
    // Whatever the machine's own file allows.
    let rules: String = Class::NAMES.map(|class| format!("{class} = 'confirm'\n")).concat();
    std::fs::write(home.config(), format!("[guard]\n{rules}")).unwrap();
    let socket = scratch.path().join("engine");
    let variables =
        [("DUAL_HOME", home.root.clone().into()), ("DOCKER_HOST", format!("unix://{}", socket.display()).into())];
    let invocation =
        Invocation { environment: variables.map(|(name, value)| (name.into(), value)).into(), ..Default::default() };

    let [whole, in_pieces] = link::block_on(async {
        let engine = UnixListener::bind(&socket).unwrap();
        let exchange = async |size: usize| {
            let proxy = Proxy {
                owner: Owner::at(&home, &root, EngineClient::find(&invocation).unwrap(), &invocation).unwrap(),
                is_own,
                client: Client::Unknown,
                keeps_names: false,
                build_tags: Vec::new(),
                host_paths: vec![("/inside".into(), root.clone())],
                refusals: Default::default(),
            };
            let received = RefCell::new(Vec::new());
            tokio::select! {
                biased;
                () = play_engine(&engine, &root, &received) => unreachable!(),
                () = play_client(&proxy, bytes, size) => received.take(),
            }
        };
        [exchange(usize::MAX).await, exchange(usize::from(*size) + 1).await]
    })
    .unwrap();
    for request in &whole {
        assert!(is_allowed(request, is_own, &root), "{request:?}");
    }
    assert_eq!(whole, in_pieces);
}

async fn play_client(proxy: &Proxy, bytes: &[u8], size: usize) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let ((mut reader, mut writer), mut answers) = (ours.into_split(), Vec::new());
    let send = async move {
        for piece in bytes.chunks(size) {
            let _ = writer.write_all(piece).await;
            tokio::task::yield_now().await;
        }
    };
    let _ = tokio::join!(send, proxy.serve(theirs.into_std().unwrap().into()), reader.read_to_end(&mut answers));
    assert!(answers.is_empty() || answers.starts_with(b"HTTP/1.1 "));
}

/// This engine would accept any number of requests on a connection, and must never get a second one.
async fn play_engine(listener: &UnixListener, root: &Path, received: &RefCell<Vec<Received>>) {
    loop {
        let mut client = BufReader::new(listener.accept().await.unwrap().0);
        let Some(request) = read_request(&mut client).await else { continue };
        let (status, body) = answer(&request, root);
        let body = if request.method == "HEAD" { String::new() } else { body.to_string() };
        // A process pings only before its first request, so the two exchanges differ in that.
        if (request.method.as_str(), request.target.as_str()) != ("GET", "/_ping") {
            received.borrow_mut().push(request);
        }
        let response = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let _ = client.write_all(response.as_bytes()).await;
        crate::common::proto::link::spawn(async move {
            if let Some(second) = read_request(&mut client).await {
                eprintln!("the engine got a second request: {second:?}");
                // The runtime would catch a panic.
                std::process::abort();
            }
        });
    }
}

/// Reads a request as Go's server does up to 1.23.7, where a line feed alone ends a chunk's first line.
async fn read_request(client: &mut BufReader<UnixStream>) -> Option<Received> {
    let head = read_lines(client).await?;
    let [method, target, _] = head.first()?.split(' ').collect::<Vec<&str>>()[..] else { return None };
    let header = |name: &str| head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.to_string()));
    let mut body = Vec::new();
    if header("transfer-encoding: ").is_some() {
        while let size @ 1.. = u64::from_str_radix(read_line(client).await?.split(';').next()?.trim(), 16).ok()? {
            body.extend(read_bytes(client, size).await?);
            read_bytes(client, 2).await.filter(|end| end == b"\r\n")?;
        }
        read_lines(client).await?;
    } else if let Some(length) = header("content-length: ") {
        body = read_bytes(client, length.parse().ok()?).await?;
    }
    Some(Received { method: method.into(), target: target.into(), body })
}

/// Reads up to an empty line.
async fn read_lines(client: &mut BufReader<UnixStream>) -> Option<Vec<String>> {
    let mut lines = Vec::new();
    while let Some(line) = Some(read_line(client).await?).filter(|line| !line.is_empty()) {
        lines.push(line);
    }
    Some(lines)
}

async fn read_line(client: &mut BufReader<UnixStream>) -> Option<String> {
    let mut line = Vec::new();
    client.read_until(b'\n', &mut line).await.ok()?;
    let line = line.strip_suffix(b"\n")?;
    Some(String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line)).into())
}

async fn read_bytes(client: &mut BufReader<UnixStream>, count: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (client.take(count).read_to_end(&mut bytes).await.ok()? as u64 == count).then_some(bytes)
}

fn answer(request: &Received, root: &Path) -> (u16, Value) {
    let thing = |name: &str| {
        let labels = if name == THINGS[0] { json!({ OWNER: root }) } else { json!({}) };
        json!({ "Id": name, "Name": name, "Labels": labels })
    };
    match (request.method.as_str(), &Target::parse(&request.target).words()[..]) {
        ("GET", ["containers", "json"] | ["networks"]) => (200, THINGS.map(thing).into()),
        ("GET", ["containers", name, "json"] | ["networks" | "volumes", name]) if THINGS.contains(name) => {
            (200, thing(name))
        }
        ("GET", _) => (404, json!({})),
        _ => (201, json!({})),
    }
}

/// Judges the request as the engine got it, and not as the proxy understood it.
fn is_allowed(request: &Received, is_own: bool, root: &Path) -> bool {
    let (target, body) = (Target::parse(&request.target), serde_json::from_slice(&request.body).unwrap_or_default());
    let is_post = request.method == "POST";
    let in_body = if is_post && target.has_class_in_body() { class_of_update(&body) } else { None };
    match (target.class(&request.method).or(in_body), &target.words()[..]) {
        (None, ["containers" | "networks" | "volumes", "create"]) if is_own && is_post => {
            field(&body, "Labels")[OWNER] == json!(root)
        }
        (None, _) => true,
        _ if !is_own || target.deletes_volumes(&request.method) => false,
        (Some(Class::Build), _) => true,
        (Some(Class::Prune), ["containers" | "networks" | "images", "prune"]) => {
            let [filters] = &target.values("filters")[..] else { return false };
            let labels = serde_json::from_str::<Value>(filters).unwrap()["label"].take();
            labels.as_array().unwrap().contains(&json!(format!("{OWNER}={}", root.display())))
        }
        (_, ["containers" | "networks", name] | ["containers", name, _]) => *name == THINGS[0],
        _ => false,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let container = json!({
        "Image": "app",
        "Labels": { "a": "b" },
        "HostConfig": {
            "Binds": ["/inside/a:/a", "data:/data"],
            "Mounts": [{ "Type": "volume", "Source": "mine" }],
            "NetworkMode": "theirs",
            "PidMode": "container:mine",
            "Links": ["theirs:db"],
        },
        "NetworkingConfig": { "EndpointsConfig": { "mine": { "Aliases": ["a"] } } },
    });
    let of_compose =
        json!({ "Labels": { "com.docker.compose.project": "p", "com.docker.compose.project.working_dir": "" } });
    let with_body = [
        ("POST /v1.43/containers/create?name=theirs", container),
        ("POST /libpod/containers/create", of_compose),
        ("POST /volumes/create", json!({ "Name": "data" })),
        ("POST /networks/mine/connect", json!({ "Container": "mine" })),
        ("POST /services/web/update", json!({ "Mode": { "Replicated": { "Replicas": 1 } } })),
        ("POST /nodes/a/update", json!({ "Availability": "drain" })),
    ]
    .map(|(line, body)| format!("{line} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.to_string().len()));
    let plain = [
        "DELETE /v1.43/containers/mine?v=1",
        "DELETE http://docker/containers/x/../%74heirs",
        "DELETE /networks/mine",
        "DELETE /volumes/mine",
        "DELETE /images/a/b:c",
        "POST /containers/mine/stop",
        "POST /containers/mine/start",
        "POST /containers/mine/rename?name=theirs",
        "POST /images/prune?filters={\"label\":{\"a\":true}}",
        "POST /images/app/tag?repo=a&tag=b",
        "POST /images/app/push?tag=b",
        "POST /commit?container=mine",
        "POST /build?t=app",
        "GET /containers/json?filters={\"name\":[\"^mine$\"],\"network\":[\"mine\"]}",
        "GET /events",
        "HEAD /_ping",
    ]
    .map(|line| format!("{line} HTTP/1.1\r\nHost: docker\r\n\r\n"));
    let chunked = ["PUT /containers/mine/archive", "POST /containers/create"].map(|line| {
        let head = "HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked";
        format!("{line} {head}\r\n\r\n1;a=b\r\n{{\r\n1\r\n}}\r\n0\r\nA: b\r\n\r\n")
    });
    let all = with_body.into_iter().chain(plain).chain(chunked);
    all.flat_map(|text| {
        [0, 1].map(|mode| [&[mode, 30], text.as_bytes(), b"POST /volumes/prune HTTP/1.1\r\n\r\n"].concat())
    })
    .collect()
}
