//! Measures a new worktree's copy of the main checkout's volume.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{command, docker, memory, race, real, slower_with_goal, time};

const DATABASE: &str = "
    command: [postgres, -D, /data, -k, /tmp]
    user: postgres
    healthcheck: { test: [CMD, psql, -h, /tmp, -U, app, -c, '', postgres], interval: 100ms, retries: 600 }
    volumes: ['data:/data']";
const IDLER: &str = "
    command: [sleep, '3600']
    network_mode: none
    volumes: ['data:/v']";
/// Prints the longest time for which it did not run, in milliseconds, once its input has ended.
const WATCH: &str = "import select, time
print(flush=True); last, longest, is_over = time.monotonic(), 0, False
while not is_over:
    is_over, now = select.select([0], [], [], 0.002)[0], time.monotonic()
    last, longest = now, max(longest, now - last)
print(longest * 1e3)";
/// Prints how long GNU's `cp -a` takes, in milliseconds. Left to itself, `cp` would make reflinks too.
const CP: &str = "import subprocess, time
start = time.monotonic(); subprocess.run(['gnu-cp', '-a', '--reflink=never', '/from/.', '/to'], check=True)
print((time.monotonic() - start) * 1e3)";
/// Adds files of 1,000 bytes, 100 to a directory.
const ADD_FILES: &str = "import os, sys
for number in range(int(sys.argv[1]), int(sys.argv[2])):
    os.makedirs(f'/v/{number // 100}', exist_ok=True); open(f'/v/{number // 100}/{number}', 'w').write('x' * 1000)";

pub fn measure(image: &str) {
    let (database, empty) = (Repository::database(image), Repository::new("empty", "empty", DATABASE, image));
    for (what, words) in [("dual up", &["up"][..]), ("docker compose up --wait", &["compose", "up", "--wait"])] {
        let program = what.split(' ').next().unwrap();
        let times =
            race((5, 1), [&|| database.in_new_worktree(program, words), &|| empty.in_new_worktree(program, words)]);
        slower_with_goal(&format!("`{what}` with 200 MB copied"), "empty volumes", times, (2.0, 1.2));
    }
    let small = database.pause_row("200 MB", 5, (1.5, 1.0));
    let files = Repository::new("files", "copy", IDLER, image);
    files.start();
    files.inside(&["python3", "-c", ADD_FILES, "0", "10000"]);
    let few = files.pause_row("10,000 files", 3, (1.5, 1.0));
    files.inside(&["python3", "-c", ADD_FILES, "10000", "100000"]);
    let many = files.pause_row("100,000 files", 3, (1.5, 1.0));
    database.grow_tenfold();
    let large = database.pause_row("2 GB", 3, (1.5, 1.0));
    slower_with_goal("`docker compose create` with 2 GB copied", "200 MB", [large, small], (11.0, 10.0));
    slower_with_goal("`docker compose create` with 100,000 files copied", "10,000", [many, few], (11.0, 10.0));
    memory("The copier's peak with 2 GB", database.copiers_peak(), 32.0);
    memory("The copier's peak with 100,000 files", files.copiers_peak(), 32.0);
}

/// The engine's disk must have reflinks.
pub fn measure_reflinks(image: &str) {
    let database = Repository::database(image);
    database.pause_row("200 MB, with reflinks", 5, (1.5, 0.1));
    database.grow_tenfold();
    database.pause_row("2 GB, with reflinks", 3, (1.5, 0.1));
}

/// A main checkout whose stack has one service and one volume.
struct Repository {
    /// It is also the compose project's name.
    name: String,
    main: PathBuf,
    image: String,
}

impl Repository {
    fn new(name: &str, data: &str, service: &str, image: &str) -> Self {
        let name = format!("bench{}-{name}", std::process::id());
        let main = Path::new("..").canonicalize().unwrap().join(&name);
        std::fs::create_dir(&main).unwrap();
        let settings = format!("image = '{image}'\ndocker = 'own'\ndata = '{data}'\nservices = ['db']");
        std::fs::write(main.join(".dual.toml"), settings).unwrap();
        let start = format!(
            "name: {name}\nvolumes: {{ data: }}\nservices:\n  db:\n    image: {image}\n    stop_signal: SIGKILL"
        );
        std::fs::write(main.join("compose.yaml"), start + service).unwrap();
        shell(&main, "git init -q; git add .; git -c user.name=b -c user.email=b@b commit -qm first; dual trust");
        Self { name, main, image: image.into() }
    }

    /// A running Postgres whose files take 200 MB.
    fn database(image: &str) -> Self {
        let this = Self::new("database", "copy", DATABASE, image);
        this.start();
        let fill = "until psql -c ''; do sleep .1; done
            psql -qc 'alter system set max_wal_size = 16' -c 'alter system set min_wal_size = 16' \
            -c 'select pg_reload_conf()'; pgbench -iq -s 11; psql -qc checkpoint -c checkpoint";
        this.inside(&["env", "PGHOST=/tmp", "PGUSER=app", "PGDATABASE=postgres", "sh", "-ec", fill]);
        let sizes = this.inside(&["find", "/data", "-type", "f", "-exec", "stat", "-c", "%s", "{}", "+"]);
        let megabytes = sizes.lines().map(|size| size.parse::<f64>().unwrap()).sum::<f64>() / 1e6;
        assert!((190.0..220.0).contains(&megabytes), "the database has {megabytes} MB");
        this
    }

    fn grow_tenfold(&self) {
        self.inside(&["sh", "-ec", "cd /data; all=$(ls); for n in $(seq 9); do mkdir $n; gnu-cp -a $all $n; done"]);
    }

    fn start(&self) {
        // A health check would go on taking its share of the machine.
        let without_check = "echo 'services: { db: { healthcheck: { disable: true } } }' > compose.override.yaml";
        shell(&self.main, &format!("{without_check}; docker compose up -d"));
    }

    fn container(&self) -> String {
        format!("{}-db-1", self.name)
    }

    fn inside(&self, words: &[&str]) -> String {
        docker(&[&["exec", &self.container()], words].concat())
    }

    fn in_new_worktree(&self, program: &str, words: &[&str]) -> f64 {
        self.with_worktree(|worktree| time(quiet(program, words).current_dir(worktree)))
    }

    fn with_worktree<T>(&self, work: impl FnOnce(&Path) -> T) -> T {
        let worktree = self.main.with_extension("new");
        shell(&self.main, &format!("git worktree add -q --detach {}; sync", worktree.display()));
        let outcome = work(&worktree);
        shell(&worktree, "dual down; docker compose down -v; git worktree remove .");
        outcome
    }

    /// Prints the source's pause, as a process in its container sees it. Returns the whole command's times.
    fn pause_row(&self, what: &str, turns: usize, limit: (f64, f64)) -> Vec<f64> {
        let whole = std::cell::RefCell::new(Vec::new());
        let pause = |worktree: &Path| {
            let mut watch = command(real("docker"), &["exec", "-i", &self.container(), "python3", "-c", WATCH]);
            let mut watch = watch.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
            lines.next();
            whole.borrow_mut().push(time(quiet("docker", &["compose", "create"]).current_dir(worktree)));
            assert!(watch.wait().unwrap().success());
            lines.next().unwrap().unwrap().parse::<f64>().unwrap()
        };
        let cp = || {
            shell(&self.main, "sync");
            let mounts = format!("-v {}_data:/from:ro -v /to", self.name);
            let run = format!("run --rm --network none {mounts} {} python3 -c", self.image);
            docker(&run.split(' ').chain([CP]).collect::<Vec<&str>>()).parse::<f64>().unwrap()
        };
        let times = race((turns, 1), [&|| self.with_worktree(pause), &cp]);
        slower_with_goal(&format!("The source's pause for {what}"), "`cp -a`", times, limit);
        whole.take()
    }

    /// In megabytes. Looking for the process takes time, so this has a copy of its own.
    fn copiers_peak(&self) -> f64 {
        self.with_worktree(|worktree| {
            let mut create = quiet("docker", &["compose", "create"]).current_dir(worktree).spawn().unwrap();
            let mut peak = None;
            while create.try_wait().unwrap().is_none() {
                let found = command("pgrep", &["-f", "__supervise copy /from/0"]).output().unwrap().stdout;
                let peaks =
                    str::from_utf8(&found).unwrap().lines().filter_map(|pid| super::try_megabytes(pid, "VmHWM"));
                peak = peaks.chain(peak).reduce(f64::max);
                std::thread::sleep(Duration::from_millis(10));
            }
            assert!(create.wait().unwrap().success());
            peak.expect("no copier ran")
        })
    }
}

impl Drop for Repository {
    fn drop(&mut self) {
        shell(&self.main, "docker compose down -v");
    }
}

fn quiet(program: &str, words: &[&str]) -> Command {
    let mut quiet = command(program, words);
    quiet.stdout(Stdio::null()).stderr(Stdio::null());
    quiet
}

fn shell(directory: &Path, script: &str) {
    let output =
        command("sh", &["-ec", script]).env("DUAL_ALLOW", "down,volumes").current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}
