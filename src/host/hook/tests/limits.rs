//! Large, deep and broken commands, and a reader that dies.

use std::hint::black_box;
use std::sync::{LazyLock, mpsc};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::corpora::cases;
use super::*;

/// Only an endless loop or an exponential reading comes near this limit.
const DEADLINE: Duration = Duration::from_secs(120);

/// Whether the whole command was read, and how many steps that took.
fn measure(command: &str) -> (bool, usize) {
    let (command, (sender, receiver)) = (command.to_string(), mpsc::channel());
    let read = move || {
        let (invocation, config) = circumstances("");
        let analysis = walk::analyse(&command, &start(&invocation, &config));
        sender.send((analysis.unread.is_none(), analysis.steps))
    };
    std::thread::Builder::new().stack_size(fuzz::STACK_BYTES).spawn(read).unwrap();
    receiver.recv_timeout(DEADLINE).expect("the reading ends, without a panic")
}

fn nested(open: &str, inside: &str, close: &str, depth: usize) -> String {
    format!("{}{inside}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn what_cannot_be_read_is_given_up_on() {
    let (deep, wide) = (nested("$(", "docker ps", ")", 3000), "(".repeat(100_000));
    for command in ["docker rm 'x", &deep, &wide, &format!("{}docker ps", "sudo ".repeat(99))] {
        assert!(!measure(command).0, "{command:.40}");
    }
    let ((invocation, config), long) = (circumstances(""), "x".repeat(MAX_BYTES + 1));
    assert!(refusal(&long, &invocation, &config).is_none());
    assert!(refusal(&format!("docker ps # {long}"), &invocation, &config).unwrap().message.contains("over 1 MiB"));
}

#[test]
fn what_would_take_more_than_linear_time_is_given_up_on() {
    let calls: String = (0..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }}\n", n + 1)).collect();
    for command in [
        format!("[[ {} a ]]", "a && ".repeat(20_000)),
        format!("[[ a =~ {} ]]", "( ".repeat(60)),
        format!("{}a;b", "(".repeat(60)),
        nested("case a in a) ", "b", "\nesac", 60),
        nested("${a[", "1", "]}", 70),
        "f() { f \"$@\" \"$@\"; }; f a".into(),
        format!("cat <<EOF\n{}\nEOF", "${a:-".repeat(60)),
        format!("a=x; {}", "a=$a$a; ".repeat(60)),
        format!("a=(x); {}", "a+=(\"${a[@]}\"); ".repeat(60)),
        format!("echo x >f; {}", "cat f f >>f; ".repeat(60)),
        "a+=(x); ".repeat(10_000),
        format!("{calls}f0"),
        "a='eval \"$a\"; eval \"$a\"'; eval \"$a\"".into(),
    ] {
        assert!(!measure(&command).0, "{command:.60}");
    }
}

#[test]
fn shapes_that_the_parser_is_slow_or_wrong_on_are_read() {
    for command in [
        &nested("echo \"a $(", "b", ")\"", 25),
        &nested("( ", "a; b", " )", 12),
        &format!("echo {}", "{".repeat(200)),
        &format!("echo {}", "{a,b}".repeat(40)),
        &nested("for a in 1 2 3 4 5 6 7 8 9; do ", "b $a", "; done", 20),
        "echo {1..99999999999999999999} {1..9999999999} ~99999999999999999999",
        "f() { f; f a; }; f",
        "alias a=b b=a; a",
        "echo 'sh f; sh f' >f; sh f",
        "cat <<'' ",
    ] {
        assert!(measure(command).0, "{command:.60}");
    }
}

#[test]
fn work_grows_with_the_length() {
    for line in [
        "echo 'a <<X'\n",
        "docker ps -a | grep x\n",
        "cat > f <<'EOF'\n1) text\nEOF\n",
        "x=\"$(cat <<'EOF'\nit's (\nEOF\n)\"\n",
        "if a; then b=$c; else b=d; fi; e \"$b\" || f\n",
        "f() { g \"$1\"; }; f x\n",
        "a && b || ",
        "v#=1; echo a >f#; COMPOSE_X=1 sudo docker compose up\n",
        "f#() { cat f#; }; f# >f#\n",
    ] {
        let script =
            |count: usize| (0..count).map(|n| line.replace('#', &format!("{n:04}"))).collect::<String>() + "true";
        let [short, long] = [500, 2000].map(|count| measure(&script(count)));
        assert!(short.0 && long.0, "{line}");
        assert!((3 * short.1..5 * short.1).contains(&long.1), "{line}: {short:?}, {long:?}");
    }
}

fn overflow(depth: usize) -> usize {
    let frame = black_box([depth; 1024]);
    if black_box(true) { overflow(depth + 1) + frame[depth % 1024] } else { 0 }
}

#[test]
fn a_reader_that_dies_is_no_pass_for_a_container_tool() {
    let refused = isolated("docker ps", DEADLINE, || None).unwrap().message;
    assert!(refused.contains("other threads"), "{refused}");
    assert!(crate::common::sys::process::passes_alone(readers_die));
}

fn readers_die() {
    let hang = || loop {
        std::thread::sleep(DEADLINE);
    };
    type Reader = fn() -> Option<Refusal>;
    let deaths: [(Reader, Duration, &str); 3] = [
        (|| black_box(overflow(0) == 0).then(|| unreachable!()), DEADLINE, "killed by signal"),
        // As `panic!`, but it takes no lock that another test's thread may have held at the fork.
        (|| std::panic::resume_unwind(Box::new(())), DEADLINE, "its reader failed"),
        (hang, Duration::from_millis(50), "ran out of time"),
    ];
    for (read, timeout, cause) in deaths {
        let message = isolated("sudo Do''cker ps", timeout, read).unwrap().message;
        assert!(message.contains(cause), "{message}");
        assert!(isolated("ls", timeout, read).is_none());
    }
    assert!(isolated("docker ps", DEADLINE, || None).is_none());
}

static COMMANDS: LazyLock<Vec<String>> = LazyLock::new(|| cases().map(|case| case.command).collect());

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn pieces_of_commands_in_any_order_cause_no_panic(pieces in prop::collection::vec(any::<(usize, u8, u8)>(), 1..5)) {
        let piece = |&(index, start, length): &(usize, u8, u8)| {
            let command = &COMMANDS[index % COMMANDS.len()];
            let start = usize::from(start.saturating_sub(200));
            command.chars().skip(start).take(length.into()).chain((length % 8 == 0).then_some('é')).collect::<String>()
        };
        let (command, (invocation, config)) = (pieces.iter().map(piece).collect::<String>(), circumstances(""));
        let refusal = refusal(&command, &invocation, &config);
        prop_assert!(refusal.is_none_or(|refusal| refusal.message.starts_with("blocked")));
    }
}
