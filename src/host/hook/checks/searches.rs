//! Tells which processes a program such as `pkill`, `lsof` or `ps` would select. Unknown text matches anything.

use regex_lite::{Regex, escape};

use super::neighbours::Neighbour;
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{LOOSE, UNKNOWN, is_in, is_known, regex};
use crate::host::hook::walk::Run;
use crate::host::policy::options::Options;

const SIGNALS: &str = "HUP INT QUIT ABRT KILL USR1 USR2 PIPE ALRM TERM CONT STOP TSTP WINCH";
const GREPS: &str = "grep egrep fgrep ggrep rg";
/// The programs that can cut a pid out of a line.
const CUTTERS: &str = "awk gawk mawk cut sed perl";

/// The program's name, also where `npx` is given its package, as in `fkill-cli@8`.
pub fn name(run: &Run) -> &str {
    file_name(&run.argv[0]).split('@').next().unwrap_or_default().trim_end_matches("-cli")
}

/// The signal in upper case without `SIG`, and the other arguments. The signal of `kill -l` is "L".
pub fn split_signal(argv: &[String]) -> (String, Vec<String>) {
    let (program, mut rest) = (file_name(&argv[0]), argv[1..].to_vec());
    let plain = |word: &str| word.to_ascii_uppercase().trim_start_matches("SIG").to_string();
    for (at, word) in argv[1..].iter().enumerate().take_while(|(_, word)| *word != "--") {
        let Some(flag) = word.strip_prefix('-') else { continue };
        let signal = plain(flag.trim_start_matches("-signal="));
        if flag == "-signal" || flag == "s" && is_in(program, "kill killall") || flag == "n" && program == "kill" {
            rest.remove(at);
            return (if at < rest.len() { plain(&rest.remove(at)) } else { String::new() }, rest);
        } else if signal.parse::<u8>().is_ok()
            || is_in(&signal, SIGNALS)
            || signal == "L" && program.starts_with("kill")
        {
            rest.remove(at);
            return (signal, rest);
        }
    }
    ("TERM".into(), rest)
}

pub fn options<'a>(name: &str, arguments: &'a [String]) -> Options<'a> {
    let valued = match name {
        "pkill" | "pgrep" => "-u -U -g -G -P -s -t -F -d -O -r --euid --uid --parent --pidfile --delimiter --older",
        "killall" => "-u -o -y --user",
        "lsof" => "-i -c -s -p -u",
        "ps" => "-o -C -p -u -U --pid --ppid",
        "pidof" => "-o",
        "fuser" => "-n",
        _ if is_in(name, GREPS) => "-e -m -A -B -C --regexp",
        _ => "-F -v",
    };
    Options::parse(arguments, valued)
}

/// The runs that filter the output of the first run, as far as the list shows.
pub fn filters<'a>(runs: &'a [&'a Run]) -> impl Iterator<Item = &'a Run> {
    let is_filter = |run: &&Run| [GREPS, CUTTERS, "head tail tr sort uniq"].iter().any(|list| is_in(name(run), list));
    runs[1..].iter().copied().take_while(is_filter)
}

/// Whether the first run is a search whose output reaches the shell as pids, and is not only there to be read.
pub fn gives_pids(runs: &[&Run]) -> bool {
    let (program, arguments) = (name(runs[0]), &runs[0].argv[1..]);
    let options = || options(program, arguments);
    let prints_pids = match program {
        "pidof" | "fuser" | "systemctl" => true,
        "pgrep" => !options().has("-a -l -c --list-full --list-name --count"),
        "lsof" => options().has("-t") || options().value("-i") == Some("-t"),
        "ps" => options().value("-o") == Some("pid="),
        "ss" | "netstat" => false,
        _ => return false,
    };
    let cuts = |run: &Run| is_in(name(run), CUTTERS) || self::options(name(run), &run.argv[1..]).has("-o");
    prints_pids
        || filters(runs).any(cuts)
        || runs.get(1 + filters(runs).count()).is_some_and(|next| is_in(name(next), "kill xargs"))
}

/// One of the processes that the first run selects, and that the filters after it leave.
pub fn reached<'a>(runs: &[&Run], user: &str, all: impl FnOnce() -> &'a Vec<Neighbour>) -> Option<&'a Neighbour> {
    let (program, (_, arguments)) = (name(runs[0]), split_signal(&runs[0].argv));
    let options = options(program, &arguments);
    let numbers = arguments.iter().filter_map(|word| word.parse().ok());
    let pids: Vec<i64> = if is_in(program, "kill fkill") { numbers.collect() } else { Vec::new() };
    let by_port = match program {
        "lsof" => options.has("-i"),
        "fuser" => arguments.iter().any(|word| word.ends_with("tcp")),
        "fkill" => arguments.iter().any(|word| word.starts_with(':')),
        _ => is_in(program, "ss netstat kill-port killport"),
    };
    let case = if options.has("-i -I --ignore-case") { "(?i)" } else { "" };
    let matches = pattern(program, &options, user).map(|pattern| matcher(&format!("{case}{pattern}")));
    if pids.is_empty() && !by_port && matches.is_none() || options.has("--help --version") {
        return None;
    }
    let (ports, keeps) = (ports(&arguments), filters(runs).map_while(filter).collect::<Vec<_>>());
    let is_asked = |port: &&u16| ports.is_empty() || ports.iter().any(|range| range.contains(port));
    let is_kept = |row: String| keeps.iter().all(|keeps| keeps(&row));
    let is_full = is_in(program, "pkill pgrep") && options.has("-f --full");
    all().iter().find(|Neighbour { pid, name, arguments, ports, .. }| {
        let line = arguments.join(" ");
        let names = if is_full { [&*line; 2] } else { [name, file_name(&arguments[0])] };
        let is_named = matches.as_ref().map(|matches| names.into_iter().any(matches));
        // This row has the parts that `lsof`, `ss` and `netstat` print.
        let row = |port| format!(r#"{pid}/{name} {pid} tcp TCP *:{port} (LISTEN) (("{name}",pid={pid},fd=3))"#);
        let has_port = || ports.iter().filter(is_asked).any(|port| is_kept(row(port)));
        // A negative number stands for a process group, and -1 for every process.
        pids.iter().any(|&given| [i64::from(*pid), -i64::from(*pid), -1].contains(&given))
            || match is_named {
                _ if by_port => has_port() && (is_named != Some(false) || !options.has("-a")),
                Some(true) => is_kept(format!("{user} {pid} {name} {line}")),
                _ => false,
            }
    })
}

/// The regular expression by which a program selects processes, if it selects by one.
fn pattern(program: &str, options: &Options<'_>, user: &str) -> Option<String> {
    let exactly =
        |names: &[&str]| names.iter().map(|it| format!("^{}$", escape(file_name(it)))).reduce(|a, b| a + "|" + &b);
    let is_another = |name: &str| name != user && !user.is_empty() && is_known(name) && name.parse::<u32>().is_err();
    let operands = options.operands.join("|");
    match program {
        "pkill" | "pgrep" | "killall" if options.value("-u -U --euid --uid --user").is_some_and(is_another) => None,
        // These select a process that the agent knows already, or its relatives.
        "pkill" | "pgrep" if options.has("-P -g -s -t -F --parent --pidfile") => None,
        "ps" if options.has("-p --pid --ppid") => None,
        "pkill" | "pgrep" if options.has("-v --inverse") => Some(String::new()),
        "pkill" | "pgrep" if options.has("-x --exact") => Some(format!("^(?:{operands})$")),
        "pkill" | "pgrep" => Some(operands),
        "killall" if options.has("-r -m --regexp") || operands.is_empty() && options.has("-u") => Some(operands),
        "killall" | "pidof" | "fkill" => exactly(&options.operands),
        "ps" => Some(exactly(&options.values("-C")).unwrap_or_default()),
        "lsof" => options.value("-c").map(|name| format!("^{}", escape(name))),
        _ => None,
    }
}

/// The ports and ranges of ports that the words name.
fn ports(words: &[String]) -> Vec<std::ops::RangeInclusive<u16>> {
    let parts = words.iter().flat_map(|word| word.split(|c: char| !c.is_ascii_digit() && c != '-'));
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        // The digit in `-i4` is a version of IP.
        Some(first.parse().ok().filter(|port| *port > 6)?..=last.parse().ok()?)
    };
    parts.filter_map(range).collect()
}

fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let compiled = regex(&pattern.replace([UNKNOWN, LOOSE], ".*").replace("\\K", ""));
    move |text| compiled.as_ref().is_none_or(|compiled| compiled.is_match(text))
}

/// The test that a grep, or the condition of an awk program, makes of each line.
fn filter(run: &Run) -> Option<impl Fn(&str) -> bool + use<>> {
    let (program, options) = (name(run), options(name(run), &run.argv[1..]));
    // With a file to read, the program is no part of the pipeline.
    if options.operands.len() > 1 {
        return None;
    }
    let mut patterns = options.values("-e --regexp");
    if patterns.is_empty() {
        patterns.push(options.operands.first()?);
    }
    let pattern = if program.ends_with("awk") {
        let (condition, texts) =
            (patterns[0].split('{').next()?, Regex::new(r#"(!?)[~= ]*[/"]((?:\\.|[^/"\\])+)[/"]"#).ok()?);
        let wanted = texts.captures_iter(condition).filter(|found| found[1].is_empty());
        wanted.map(|found| found[2].trim_matches(['^', '$']).to_string()).collect::<Vec<_>>().join("|")
    } else if is_in(program, GREPS) && !patterns[0].starts_with('^') {
        let (case, edge) = (if options.has("-i") { "(?i)" } else { "" }, if options.has("-w") { r"\b" } else { "" });
        format!("{case}(?:{}){edge}", patterns.join("|").replace("\\|", "|"))
    } else {
        return None;
    };
    let (matches, is_inverse) = (matcher(&pattern), is_in(program, GREPS) && options.has("-v --invert-match"));
    let drops_nothing = is_inverse && !is_known(&pattern);
    Some(move |line: &str| drops_nothing || matches(line) != is_inverse)
}
