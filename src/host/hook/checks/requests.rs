//! Finds the HTTP requests that a program such as curl sends to a container engine.

use crate::host::hook::paths::file_name;
use crate::host::hook::text::{LOOSE, UNKNOWN, is_all_unknown, is_in, is_known};
use crate::host::hook::walk::Run;
use crate::host::policy::options::Options;

/// One of these is in the path of each engine's socket.
const SOCKET_WORDS: [&str; 8] = ["docker", "podman", "containerd", "colima", "lima", "orbstack", "balena", "engine"];
const PORTS: &str = "2375 2376";

const CURL_POSTS: &str =
    "-d -F --data --data-raw --data-binary --data-ascii --data-urlencode --json --form --form-string";
const CURL_VALUED: &str = "-X -H -o -u -A -e -b -c -m -w -x -T -K -E -D -r --request --header --output --user --url \
    --unix-socket --abstract-unix-socket --max-time --connect-timeout --write-out --cacert --cert --key --retry \
    --upload-file --request-target --resolve --connect-to --user-agent";

pub struct EngineRequest {
    pub method: String,
    /// The path and the query.
    pub target: String,
}

/// `engine` is the value of `DOCKER_HOST`.
pub fn of(run: &Run, engine: Option<&str>) -> Vec<EngineRequest> {
    let (arguments, engine) = (&run.argv[1..], Engine(engine.and_then(|host| Some(host.split_once("://")?.1))));
    match file_name(&run.argv[0]) {
        "curl" => arguments.split(|word| is_in(word, "--next -:")).flat_map(|words| curl(words, engine)).collect(),
        "wget" => {
            let options = Options::parse(arguments, "-O -o --method --post-data --post-file --header --body-data");
            let usual = if options.has("--post-data --post-file") { "POST" } else { "GET" };
            engine.requests(options.value("--method").unwrap_or(usual), &options.operands, None)
        }
        "http" | "https" | "xh" | "xhs" | "curlie" => {
            let options = Options::parse(arguments, "-a -o --unix-socket --auth --cert --cert-key --verify");
            let (method, url) = match options.operands[..] {
                [method, url, ..] if method.chars().all(|c| c.is_ascii_alphabetic()) => (method, url),
                [url, ref items @ ..] if items.iter().any(|item| item.replace("==", "").contains('=')) => ("POST", url),
                _ => return Vec::new(),
            };
            engine.requests(method, &[url], options.value("--unix-socket"))
        }
        "osascript" => Vec::new(),
        // Any other program whose input was kept, such as nc, sends that input unchanged.
        _ if !run.input.is_empty() && arguments.iter().any(|word| engine.is_address(word)) => {
            let request = |line: &str| {
                let mut words = line.split_whitespace();
                Some(EngineRequest { method: words.next()?.into(), target: words.next()?.into() })
            };
            run.input.lines().filter_map(request).collect()
        }
        _ => Vec::new(),
    }
}

fn curl(arguments: &[String], engine: Engine<'_>) -> Vec<EngineRequest> {
    let options = Options::parse(arguments, &format!("{CURL_VALUED} {CURL_POSTS}"));
    let usual = if options.has(CURL_POSTS) && !options.has("-G --get") { "POST" } else { "GET" };
    let (method, socket) = (options.value("-X --request"), options.value("--unix-socket --abstract-unix-socket"));
    let urls = [options.values("--url"), options.operands.clone()].concat();
    let mut requests = engine.requests(method.unwrap_or(usual), &urls, socket);
    if let Some(target) = options.value("--request-target") {
        requests.truncate(2);
        requests.iter_mut().for_each(|request| request.target = target.into());
    }
    requests
}

/// The engine's address in `DOCKER_HOST`, without its scheme.
#[derive(Clone, Copy)]
struct Engine<'a>(Option<&'a str>);

impl Engine<'_> {
    /// A request for each URL that leads to an engine. An unknown method is tried as both POST and DELETE.
    fn requests(self, method: &str, urls: &[&str], socket: Option<&str>) -> Vec<EngineRequest> {
        let methods = match is_known(method) {
            true => vec![method.get(..16).unwrap_or(method)],
            false => vec!["POST", "DELETE"],
        };
        let is_engine_socket = socket.is_some_and(|socket| self.is_socket(socket));
        let targets = urls.iter().filter_map(|url| {
            let rest = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')).map_or(*url, |(_, rest)| rest);
            let (host, target) = rest.split_at(rest.find('/')?);
            // Hardly any other service has a path that starts with a version like the engine's.
            let is_versioned = target.starts_with("/v1.") || target.contains("/libpod/");
            let leads_there = is_engine_socket
                || host.rsplit_once(':').is_some_and(|(_, port)| is_in(port, PORTS))
                || self.0 == Some(host)
                || url.contains("unix://") && self.is_socket(host)
                || is_versioned && (socket.is_some() || is_all_unknown(host));
            if leads_there { Some(without_unknown_version(target)) } else { None }
        });
        targets
            .flat_map(|target| {
                methods.iter().map(move |&method| EngineRequest { method: method.into(), target: target.clone() })
            })
            .collect()
    }

    fn is_socket(self, path: &str) -> bool {
        let lowercase = path.to_ascii_lowercase();
        file_name(path).starts_with([UNKNOWN, LOOSE])
            || self.0.is_some_and(|address| path.ends_with(address))
            || SOCKET_WORDS.iter().any(|word| lowercase.contains(word))
    }

    /// Whether an argument of nc or socat is an engine's address.
    fn is_address(self, word: &str) -> bool {
        word == "dial-stdio"
            || word.split([':', ',']).any(|part| is_in(part, PORTS))
            || (word.contains('/') || !is_known(word)) && self.is_socket(word)
    }
}

/// Removes an unknown first segment, as in `/$VERSION/containers/web`.
fn without_unknown_version(target: &str) -> String {
    match target[1..].split_once('/') {
        Some((first, rest)) if is_all_unknown(first) && rest.contains('/') => format!("/{rest}"),
        _ => target.into(),
    }
}
