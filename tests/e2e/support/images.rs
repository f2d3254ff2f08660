//! Test images, made from the host's own programs, so that no registry is needed.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use tempfile::NamedTempFile;

use super::{docker, needs, real, try_docker};

/// The tag of each image that has been made, by its short name.
static TAGS: Cache<String> = Cache::new();
/// What `docker save` wrote for each image, by its tag.
static ARCHIVES: Cache<Arc<NamedTempFile>> = Cache::new();

const BUSYBOX: &str = r#"
mkdir -p bin etc tmp usr/bin usr/local/bin; chmod 1777 tmp; cp "$BUSYBOX" bin/busybox
for applet in $(bin/busybox --list); do [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"; done
ln -s /bin/busybox usr/bin/env
echo root:x:0:0:root:/root:/bin/sh > etc/passwd"#;

const NODE: &str = r#"
cp "$NODE" usr/local/bin/node; ldd "$NODE" | grep -o '/[^ ]*' | xargs cp --parents -L -t .
cp /etc/ld.so.cache etc; cp -R --parents /usr/share/nodejs . || true"#;

/// busybox, and node with the host's glibc.
pub fn node() -> String {
    image("node", &format!("{BUSYBOX}{NODE}"))
}

/// All that `node` has, and the host's `pgrep` and `pkill`. As in Debian, /bin is a link to /usr/bin.
pub fn procps() -> String {
    let script = r#"
rm usr/bin/env; mv bin/* usr/bin; rmdir bin; ln -s usr/bin bin; rm -f bin/pgrep bin/pkill
cp /usr/bin/pgrep usr/bin; ln -s pgrep usr/bin/pkill; ldd /usr/bin/pgrep | grep -o '/[^ ]*' | xargs cp --parents -L -t ."#;
    image("procps", &format!("{BUSYBOX}{NODE}{script}"))
}

const DEVELOPER: &str = r#"
cp "$NODE" usr/local/bin/node; cp /usr/bin/git usr/bin; cp /etc/ld.so.cache etc; cp -R --parents /usr/share/nodejs . || true
ldd "$NODE" /usr/bin/git | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t .
mkdir opt; cp -RL "$(dirname "$NPM")/.." opt/npm; ln -s /opt/npm/bin/npm-cli.js usr/local/bin/npm"#;

/// busybox, node, npm and git.
pub fn developer() -> String {
    image("developer", &format!("{BUSYBOX}{DEVELOPER}"))
}

/// All that `developer` has, and make, curl and psql.
#[allow(dead_code, reason = "only the soak uses it")]
pub fn project_tools() -> String {
    let script = r#"
tools="/usr/bin/make /usr/bin/curl $(ls -d /usr/lib/postgresql/*/bin | tail -1)/psql"
cp $tools usr/bin; ldd $tools | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t ."#;
    image("project-tools", &format!("{BUSYBOX}{DEVELOPER}{script}"))
}

/// An image in which a loader finds only musl. node has a glibc of its own in /opt.
pub fn musl() -> String {
    needs::need("musl");
    let script = r#"
mkdir -p lib opt/node; cp -L /lib/ld-musl-*.so.1 lib/
cp "$NODE" opt/node/node; ldd "$NODE" | grep -o '/[^ ]*' | xargs cp -L -t opt/node; cp -R --parents /usr/share/nodejs . || true
patchelf --set-interpreter /"$(echo opt/node/ld-linux*)" --force-rpath --set-rpath /opt/node opt/node/node; ln -s /opt/node/node usr/local/bin
cp -RL "$(dirname "$NPM")/.." opt/npm; ln -s /opt/npm/bin/npm-cli.js usr/local/bin/npm"#;
    image("musl", &format!("{BUSYBOX}{script}"))
}

const SERVICES: &str = r#"
pg=$(ls -d /usr/lib/postgresql/*/bin | tail -1) python=$(readlink -f /usr/bin/python3)
cp -R --parents "$pg/postgres" "$pg/psql" "$pg/../lib/plpgsql.so" /usr/share/postgresql /usr/share/zoneinfo/UTC "$python" "/usr/lib/${python##*/}" .
ldd "$pg/postgres" "$pg/psql" "$python" "/usr/lib/${python##*/}"/lib-dynload/*.so | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t .
ln -s "$pg/postgres" "$pg/psql" usr/bin; ln -s "$python" usr/bin/python3; rm -rf usr/lib/python*/config-* usr/lib/python*/test
mkdir -p usr/lib/python3; cp -R /opt/dual-ci/docker-clients/python usr/lib/python3/dist-packages
owner=$(id -u) as=; [ "$owner" != 0 ] || { owner=65534 as="setpriv --reuid=65534 --regid=65534 --clear-groups"; }
chmod 755 .; install -d -m 700 -o "$owner" data; $as "$pg/initdb" -N -A trust -U app --no-locale --wal-segsize=1 data >/dev/null
sed -i /timezone/d data/postgresql.conf; echo 'host all all all trust' >> data/pg_hba.conf; echo "postgres:x:$owner:$owner::/data:/bin/sh" >> etc/passwd"#;

/// busybox, Postgres with an empty cluster in /data, and Python with Docker's SDK and Testcontainers.
pub fn services() -> String {
    needs::need("services");
    image("services", &format!("{BUSYBOX}{SERVICES}"))
}

/// All that `services` has, and pgbench, pg_amcheck, Redis, and GNU's cp as `gnu-cp`. Postgres's user owns the empty
/// directories /redis and /sqlite, and one for each database in /copy.
pub fn databases() -> String {
    needs::need("services");
    // Redis is one program under several names. Debian's package with the name `redis-server` would start a server.
    let script = r#"
cp "$pg/pgbench" "$pg/pg_amcheck" usr/bin; cp --parents "$pg/../lib/amcheck.so" .
cp -L /usr/bin/redis-check-rdb usr/bin/redis-server; cp /bin/cp usr/bin/gnu-cp
ldd usr/bin/pgbench usr/bin/pg_amcheck usr/bin/redis-server usr/bin/gnu-cp | grep -o '\s/[^ ]*' | sort -u | xargs cp --parents -L -t .
mkdir copy; install -d -m 700 -o "$owner" redis sqlite copy/data copy/redis copy/sqlite"#;
    image("databases", &format!("{BUSYBOX}{SERVICES}{script}"))
}

/// One static program: no shell, no libc, no /etc.
pub fn bare() -> String {
    image("bare", "mkdir bin; cp \"$BUSYBOX\" bin/echo")
}

fn image(name: &'static str, script: &str) -> String {
    needs::need("engine");
    needs::check_script(script);
    let make = || {
        let (tag, directory) = (format!("dual-test-{name}:{}", std::process::id()), tempfile::tempdir().unwrap());
        let mut command = Command::new("sh");
        let import = format!("chmod 755 .; tar -c . | \"$DOCKER\" import -c 'ENV OF_IMAGE=yes' - {tag}");
        command.args(["-ec", &format!("{script}\n{import}")]).current_dir(&directory).env("PATH", needs::path());
        for tool in ["busybox", "node", "npm", "docker"] {
            command.env(tool.to_uppercase(), real(tool).canonicalize().unwrap());
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        tag
    };
    TAGS.get_or_make(name, make)
}

/// The image as `docker save` writes it, for a rig to load. Saving is slow, so all rigs share one file.
pub fn archive(tag: &str) -> File {
    let save = || {
        let file = NamedTempFile::new_in("/var/tmp").unwrap();
        assert!(
            Command::new(real("docker")).args(["save", tag]).stdout(file.reopen().unwrap()).status().unwrap().success()
        );
        Arc::new(file)
    };
    ARCHIVES.get_or_make(tag, save).reopen().unwrap()
}

/// Makes each value once. A test waits only for the value that it asks for.
struct Cache<T>(Mutex<BTreeMap<String, Arc<OnceLock<T>>>>);

impl<T: Clone> Cache<T> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get_or_make(&self, key: &str, make: impl FnOnce() -> T) -> T {
        let cell = Arc::clone(self.0.lock().unwrap().entry(key.into()).or_default());
        cell.get_or_init(make).clone()
    }

    fn take_all(&self) -> Vec<T> {
        let cells = std::mem::take(&mut *self.0.lock().unwrap());
        cells.values().filter_map(|cell| cell.get().cloned()).collect()
    }
}

/// Removes the test images when dropped, and dual's `host` image if the tests caused it to be made.
pub struct Cleanup {
    host_images: String,
}

impl Cleanup {
    pub fn new() -> Self {
        Self { host_images: host_images() }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        drop(ARCHIVES.take_all());
        let (made, now) = (TAGS.take_all(), host_images());
        let new_host_images = now.lines().filter(|image| !self.host_images.contains(image));
        for image in made.iter().map(String::as_str).chain(new_host_images) {
            let _ = try_docker(&["rmi", image]);
        }
    }
}

fn host_images() -> String {
    docker(&["images", "dual-host", "--format", "{{.Repository}}:{{.Tag}}"])
}
