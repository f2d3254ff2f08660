use super::*;
use crate::host::guard::testing::invocation;

/// `/shop`, `/fix` and `/shop/trees/nested` are checkouts of one repository, and `/shop/api` is a workspace in one.
const WORKSPACES: [&str; 7] = ["/shop", "/fix", "/shop/trees/nested", "/shop/api", "/blog", "/mono/app", "/home/site"];
const SIBLINGS: [&str; 3] = ["/shop", "/fix", "/shop/trees/nested"];
const OTHER_CHECKOUTS: [&str; 4] = ["/blog", "/mono", "/mono/submodule", "/fix/vendor"];
const FILES: &str = "/shop/a.js /shop/a.py /shop/lib/b.js /shop/data.csv /shop/test/t.py /shop/Gemfile /shop/.git/hooks/h \
    /shop/api/a.js /shop/trees/nested/a.js /fix/a.js /fix/new.js /fix/lib/b.js /fix/bin/tool /fix/node_modules/.bin/vite \
    /fix/vendor/v.js /fix/Makefile /fix/Cargo.toml /fix/Gemfile /fix/Pipfile /fix/deno.json /fix/c.yaml /shop/c.yaml \
    /blog/a.js /mono/app/a.js /mono/lib/a.js /mono/submodule/a.js /home/hook.js /home/site/a.js /home/data.csv /tmp/c.yaml /tmp/x/a.js";

struct Fake;

fn innermost<'a>(roots: impl Iterator<Item = &'a str>, path: &Path) -> Option<PathBuf> {
    roots.filter(|root| path.starts_with(root)).max_by_key(|root| root.len()).map(Into::into)
}

impl Machine for Fake {
    fn real(&self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::new();
        for part in path.components() {
            match part.as_os_str().to_str().unwrap() {
                ".." => drop(real.pop()),
                "link-to-fix" => real = "/fix".into(),
                "link-to-tmp" => real = "/tmp/x".into(),
                name => real.push(name),
            }
        }
        FILES.split_whitespace().any(|file| Path::new(file).starts_with(&real)).then_some(real)
    }

    fn is_directory(&self, path: &Path) -> bool {
        FILES.split_whitespace().all(|file| Path::new(file) != path)
    }

    fn workspace(&self, path: &Path) -> Option<PathBuf> {
        innermost(WORKSPACES.into_iter(), path)
    }

    fn checkout(&self, path: &Path) -> Option<PathBuf> {
        innermost(SIBLINGS.into_iter().chain(OTHER_CHECKOUTS), path)
    }

    fn are_siblings(&self, one: &Path, other: &Path) -> bool {
        let tops = [one, other].map(|path| self.checkout(path).unwrap_or_default());
        tops[0] != tops[1] && tops.iter().all(|top| SIBLINGS.iter().any(|sibling| top == Path::new(sibling)))
    }

    /// The spellings are tested with `Project`, which reads them.
    fn compose_paths(&self, call: &Invocation) -> Vec<PathBuf> {
        let files = call.argv.windows(2).filter(|pair| call.name() == "docker" && pair[0] == "-f");
        files.map(|pair| call.directory.as_ref().unwrap().join(&pair[1])).collect()
    }

    fn is_host_program(&self, argv: &[OsString], directory: &Path, _: &Path) -> bool {
        argv.iter().any(|word| self.real(&directory.join(word)).is_some_and(|real| real == Path::new("/home/hook.js")))
    }

    fn is_name_of_other(&self, name: &str, workspace: &Path) -> bool {
        ["shop", "fix", "blog"].contains(&name) && !workspace.ends_with(name)
    }
}

fn ask(directory: &str, line: &str) -> Choice {
    let prefixes = [("dual run ", Asker::Run), ("dual host ", Asker::Host), ("inside ", Asker::Container)];
    let prefixed = prefixes.iter().find_map(|(prefix, asker)| Some((line.strip_prefix(prefix)?, *asker)));
    let (line, asker) = prefixed.unwrap_or((line, Asker::Shim));
    let call = Invocation { directory: Some(directory.into()), ..invocation(line) };
    let workspace = if asker == Asker::Container { Some("/shop".into()) } else { Fake.workspace(directory.as_ref()) };
    choose(&Question { call: &call, workspace: workspace.as_deref(), asker }, &Fake)
}

fn meaning(directory: &str, line: &str) -> String {
    let Choice { elsewhere, exception } = ask(directory, line);
    match (exception, elsewhere) {
        (Some(Exception::Ambiguous(_)), _) => "refused".into(),
        (Some(Exception::HostProgram), _) => "host program".into(),
        (Some(Exception::OtherName(name)), _) => format!("{name}.localhost"),
        (None, Some(there)) => {
            Fake.workspace(&there.directory).map_or("none".into(), |root| root.display().to_string())
        }
        (None, None) => "here".into(),
    }
}

#[test]
fn a_place_is_found_in_every_spelling_from_a_sibling_and_from_outside() {
    for line in [
        "npm --prefix ../fix run x",
        "npm --prefix=../fix test",
        "npm run x --prefi ../fix",
        "npm -prefix ../fix ci",
        "npm -C ../fix install",
        "npm -sC ../fix start",
        "npm -C=../fix ls",
        "npm --C ../fix ls",
        "npm --prefix /blog --prefix ../fix/lib ci",
        "npm --prefix ../fix/not/yet install x",
        "npm --prefix link-to-fix ci",
        "npm -g --prefix ../fix run x",
        "npm -g --no-global --prefix ../fix install",
        "npm exec vite --prefix ../fix",
        "npx -y -p a --prefix ../fix @scope/tool",
        "pnpm -C ../fix x",
        "pnpm --filter web --dir=../fix run x",
        "pnpm run --prefix ../fix x",
        "pnpm add a -C ../fix",
        "corepack pnpm@9 -C ../fix x",
        "corepack yarn --cwd ../fix x",
        "yarn --cwd=../fix",
        "yarnpkg install --cwd ../fix",
        "yarn ../fix run x",
        "bun --cwd ../fix x",
        "bun run --cwd=../fix x",
        "bun test --cwd ../fix",
        "deno task --cwd ../fix x",
        "deno task -c ../fix/deno.json x",
        "uv --directory ../fix run x",
        "uv run --with a -p 3.12 --directory=../fix x",
        "uv sync --project ../fix",
        "uv --directory /tmp run --project ../fix x",
        "uvx --from a --directory ../fix x",
        "UV_PROJECT=../fix uv run x",
        "UV_WORKING_DIR=../fix uv run x",
        "UV_WORKING_DIR=/blog uv --directory ../fix run x",
        "poetry -C ../fix run x",
        "poetry install -vC../fix",
        "poetry --project=../fix run x",
        "pdm run -p ../fix x",
        "pdm sync --proj ../fix",
        "PDM_PROJECT=../fix pdm install",
        "PIPENV_PIPFILE=../fix/Pipfile pipenv run x",
        "cargo +nightly -Z unstable-options -C ../fix run",
        "cargo test x --manifest-path ../fix/Cargo.toml",
        "cargo run --bin x --manifest-path=../fix/Cargo.toml -- y",
        "go -C ../fix run .",
        "go test -C=../fix ./...",
        "go mod tidy --C ../fix",
        "bundle install --gemfile=../fix/Gemfile",
        "bundle exec --gemfile ../fix/Gemfile rake",
        "BUNDLE_GEMFILE=../fix/Gemfile bundle exec rake",
        "gem build -C ../fix",
        "ruby -C../fix a.rb",
        "rake db:migrate --dir ../fix",
        "composer -d ../fix install",
        "composer install --working-dir=../fix",
        "make -C ../fix",
        "make -sC../fix x",
        "make x -kC ../fix",
        "make -j 4 --directory=../fix",
        "gmake --di ../fix",
        "make -C .. -C fix",
        "make -C /blog -C /fix -C lib",
        "make -f Makefile -C ../fix",
        "docker compose -f ../fix/c.yaml up",
        "docker compose -f /tmp/c.yaml -f ../fix/c.yaml up",
        "dual run npm --prefix ../fix test",
        "dual host docker compose -f ../fix/c.yaml up",
        "inside docker compose -f ../fix/c.yaml up",
    ] {
        assert_eq!([meaning("/shop", line), meaning("/tmp", line)], ["/fix", "/fix"], "{line}");
    }
}

#[test]
fn a_word_that_is_not_the_tools_own_place_changes_nothing() {
    for line in [
        "npm run x -- --prefix ../fix",
        "npm -g --prefix ../fix install x",
        "npm i -gC ../fix x",
        "npm i --location=global --prefix /tmp x",
        "npm i --location global --prefix /tmp x",
        "NPM_CONFIG_GLOBAL=true npm i --prefix ../fix x",
        "npm_config_prefix=../fix npm run x",
        "npm -C../fix run x",
        "npm --pref ../fix run x",
        "npm --prefix",
        "npm --prefix= test",
        "npm install ../fix",
        "npx vite --prefix ../fix",
        "pnpm test --dir ../fix",
        "pnpm run x -C ../fix",
        "pnpm exec tar -C ../fix",
        "pnpm add -g --prefix ../fix x",
        "yarn build --cwd ../fix",
        "bun run x --cwd ../fix",
        "uv run x --directory ../fix",
        "uv tool run x --project ../fix",
        "uv sync -C ../fix",
        "poetry run make -C ../fix",
        "pdm start -p ../fix",
        "pip install --prefix ../fix -e ../fix",
        "cargo run x -C ../fix",
        "go run . -C ../fix",
        "go test -run=TestC ../fix",
        "bundle exec x --gemfile ../fix/Gemfile",
        "make -I -C ../fix",
        "make -- -C ../fix",
        "make -C ../absent",
        "make -C ../fix -C ../shop",
        "node -C ../fix a.js",
        "tar -C ../fix",
        "corepack",
        "dual host make -C ../fix",
    ] {
        assert_eq!(meaning("/shop", line), "here", "{line}");
    }
}

#[test]
fn a_command_means_the_workspace_that_it_names() {
    for (directory, line, expected) in [
        // A directory to work in.
        ("/shop", "npm --prefix lib test", "here"),
        ("/shop", "npm --prefix api test", "/shop/api"),
        ("/shop/api", "make -C ..", "/shop"),
        ("/shop", "make -C trees/nested", "/shop/trees/nested"),
        ("/shop", "make -C ../blog", "/blog"),
        ("/shop", "npm --prefix /tmp/x install", "none"),
        ("/shop", "make -C /tmp/x", "none"),
        ("/shop", "dual run make -C /tmp/x", "here"),
        ("/shop", "uv run --project /tmp/x tool", "here"),
        ("/mono/app", "npm --prefix ../lib run build", "here"),
        ("/mono/app", "npm --prefix ../submodule run build", "here"),
        ("/shop", "npm --prefix link-to-tmp test", "here"),
        ("/shop/lib", "make -C ../link-to-tmp", "here"),
        ("/shop", "make -C ../tmp/x", "none"),
        ("/tmp", "make -C x", "here"),
        ("/shop", "docker compose -f /tmp/c.yaml up", "here"),
        ("/shop", "docker compose -f c.yaml -f ../fix/c.yaml up", "here"),
        ("/shop", "dual run docker compose -f ../fix/c.yaml up", "here"),
        ("/tmp", "dual run docker compose -f ../fix/c.yaml up", "/fix"),
        ("/fix", "inside docker exec db ls", "/fix"),
        ("/fix", "inside docker compose -f ../shop/c.yaml up", "here"),
        ("/blog", "inside docker exec db ls", "here"),
        ("/fix", "BUNDLE_GEMFILE=/shop/Gemfile bundle exec rake", "refused"),
        ("/blog", "BUNDLE_GEMFILE=/shop/Gemfile bundle exec rake", "/shop"),
        // A script in a workspace, typed outside any.
        ("/tmp", "node /shop/a.js", "/shop"),
        ("/", "node shop", "/shop"),
        ("/home", "node --no-warnings site/a", "/home/site"),
        ("/tmp", "npx tsx /shop/api/a.js", "/shop/api"),
        ("/tmp", "corepack pnpm exec node /fix/a.js", "/fix"),
        ("/tmp", "node /fix/node_modules/.bin/vite", "/fix"),
        ("/tmp", "make -f /fix/Makefile", "/fix"),
        ("/tmp", "dual run /fix/bin/tool", "/fix"),
        ("/mono", "node app/a.js", "/mono/app"),
        ("/blog", "uv --directory /tmp/x run /shop/a.py", "/shop"),
        ("/tmp", "node -r /shop/a.js x/a.js", "here"),
        ("/tmp", "npx prettier /shop/a.js", "here"),
        ("/tmp", "node /shop/absent.js", "here"),
        // A script in a sibling.
        ("/shop", "node ../fix/a.js", "refused"),
        ("/shop/lib", "node ../link-to-fix/a", "refused"),
        ("/shop", "node --test ../fix/a.js", "refused"),
        ("/shop", "node --test ../fix/lib", "refused"),
        ("/shop", "node --test lib", "here"),
        ("/shop", "node trees/nested/a.js", "refused"),
        ("/shop/trees/nested", "node ../../a.js", "refused"),
        ("/shop", "node ../fix/vendor/v.js", "refused"),
        ("/fix", "uv run python ../shop/a.py", "refused"),
        ("/shop", "uv run --project ../fix python a.py", "refused"),
        ("/shop", "uv run --directory ../fix ../shop/a.py", "refused"),
        ("/shop", "make -f../fix/Makefile", "refused"),
        ("/shop", "dual run node ../fix/a.js", "refused"),
        ("/shop", "dual run ../fix/bin/tool", "refused"),
        ("/shop", "dual host node ../fix/a.js", "here"),
        ("/shop", "node ../fix/node_modules/.bin/vite", "here"),
        ("/fix", "node /shop/.git/hooks/h", "here"),
        ("/shop", "node a.js ../fix/a.js", "here"),
        ("/shop", "node api/a.js", "here"),
        ("/shop/trees/nested", "node ./a.js", "here"),
        ("/fix", "node vendor/v.js", "here"),
        ("/shop", "node ../blog/a.js", "here"),
        // A script of the host's.
        ("/shop", "node /home/hook.js", "host program"),
        ("/tmp", "uv --directory /home/site run ../hook.js", "host program"),
        ("/shop", "dual run node /home/hook.js", "here"),
        // Another workspace's name.
        ("/shop", "curl -s http://fix.localhost:3000/a", "fix.localhost"),
        ("/shop", "curl API.Fix.LOCALHOST.:3000", "fix.localhost"),
        ("/shop", "curl --url=https://me:pw@blog.localhost?a", "blog.localhost"),
        ("/shop", "curl -HHost:fix.localhost localhost:3000", "fix.localhost"),
        ("/shop", "curl {shop,fix}.localhost:3000", "fix.localhost"),
        ("/shop", "curl http://shop.localhost:3000", "here"),
        ("/shop", "curl http://traefik.localhost", "here"),
        ("/shop", "curl http://fix.localhost.example.com", "here"),
        ("/shop", "curl http://db/?next=http://fix.localhost", "here"),
        ("/shop", "curl -d to=http://fix.localhost localhost", "here"),
    ] {
        assert_eq!(meaning(directory, line), expected, "{directory}: {line}");
    }
}

#[test]
fn relative_paths_keep_their_meaning_where_the_command_starts() {
    let shown = |call: &Invocation| {
        let variables = call.environment.iter().filter(|(name, _)| name != "PWD");
        let variables: String =
            variables.map(|(name, value)| format!("{}={} ", name.display(), value.display())).collect();
        format!("{}: {variables}{}", call.directory.as_ref().unwrap().display(), command_line(&call.argv))
    };
    for (directory, line, first, if_not_mounted) in [
        ("/shop", "make -sC.. -C fix -f Makefile ./x", "/fix: make -sC. -C . -f /fix/Makefile ./x", ""),
        ("/shop", "npm run x --prefix=../fix -- ./a", "/fix: npm run x --prefix=. -- ./a", ""),
        ("/shop", "UV_WORKING_DIR=../fix uv sync", "/fix: UV_WORKING_DIR=. uv sync", ""),
        ("/shop", "npm -C ../fix install ./lib", "/shop: npm -C /fix install ./lib", ""),
        ("/", "npm -C fix/sub i ./fix/lib", "/: npm -C /fix/sub i ./fix/lib", "/fix: npm -C /fix/sub i /fix/lib"),
        (
            "/shop",
            "uv run --project ../fix pytest test/t.py --out=./new a.b test",
            "/fix: uv run --project /fix pytest /shop/test/t.py --out=/shop/new a.b test",
            "",
        ),
        ("/home", "uv run --project ../fix x data.csv", "/home: uv run --project /fix x data.csv", ""),
        ("/home", "node link-to-fix/a data.csv", "/home: node /fix/a.js data.csv", ""),
        ("/home", "node ../fix/a.js up", "/home: node /fix/a.js up", "/proc/fs: node /fix/a.js up"),
    ] {
        let starts = ask(directory, line).elsewhere.unwrap().starts;
        let second = starts.if_not_mounted.as_ref().map(shown).unwrap_or_default();
        assert_eq!([shown(&starts.first), second], [first, if_not_mounted], "{directory}: {line}");
    }
}

#[test]
fn the_refusal_of_a_siblings_script_gives_both_ways() {
    for (line, theirs, ours) in [
        ("node ../fix/lib/b.js up", "`cd /fix && node ./lib/b.js up`", "one's, run `cd /shop && node ./lib/b.js up`"),
        ("dual run node ../fix/new.js", "`cd /fix && dual run node ./new.js`", "copy the script into it"),
    ] {
        let Some(Exception::Ambiguous(Failure { hint: Some(hint), .. })) = ask("/shop", line).exception else {
            panic!("{line} is not refused");
        };
        assert!(hint.contains(theirs) && hint.contains(ours), "{hint}");
    }
}
