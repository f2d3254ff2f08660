//! Finds the commands that serve a project in development. One is taken only where the project's files show that it is a
//! server, because `dual up` fails if a server exits.

pub mod choice;
mod javascript;

use super::languages::{LANGUAGES, Language, PYTHON, RUBY};
use super::managers;
use super::needs::Need;
use super::tree::{Tree, join, regex, split};
use crate::host::config::is_server_name;

/// The programs of languages that `dual init` cannot put in an image. Each has the file that calls for it, and a pattern
/// for the images that have it.
pub const OTHER_PROGRAMS: [(&str, &str, &str); 5] = [
    ("php", "composer.json", "php|laravel|composer"),
    ("composer", "composer.json", "composer|laravel"),
    ("mix", "mix.exs", "elixir"),
    ("elixir", "mix.exs", "elixir"),
    ("iex", "mix.exs", "elixir"),
];
/// The port on which a server listens unless it is given one, and a pattern for the commands that start it.
const USUAL_PORTS: [(u16, &str); 8] = [
    (3000, "rails|bin/dev|puma|next|nux[ti]|react-scripts|nest"),
    (8000, "runserver|fastapi|uvicorn|gunicorn|artisan|gatsby"),
    (5000, "flask"),
    (4000, r"phx\.server"),
    (5173, "vite|svelte-kit|react-router"),
    (4200, "ng serve|ember"),
    (4321, "astro"),
    (8787, "wrangler"),
];
/// The programs that a Procfile may call, besides a language's own commands.
const IN_PROCFILES: [(&str, &str); 3] = [
    ("Ruby", "bin/(rails|rake|vite|jobs|shakapacker-dev-server|webpack-dev-server)|rails|puma|sidekiq"),
    ("Python", "uv|poetry|pdm|pipenv|gunicorn|uvicorn|daphne|hypercorn|flask|fastapi|celery|\\./manage\\.py"),
    ("Node", "node|npm|npx|yarn|pnpm"),
];
/// The port that foreman and honcho give to a Procfile's first process. Each later one gets a hundred more.
const FIRST_PORT: usize = 5000;
const MAX_PROCESSES: usize = 16;

#[derive(Debug, Clone)]
pub struct Server {
    pub name: String,
    /// The folder in which it runs.
    pub folder: String,
    pub command: String,
    pub runtime: Runtime,
    /// The port on which it listens, as far as the files show.
    pub port: Option<u16>,
    /// What a fresh checkout needs first.
    pub installs: Vec<Install>,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runtime {
    Language(&'static Language),
    /// One of `OTHER_PROGRAMS`.
    Program(&'static str),
}

/// A command that installs packages. Two that are equal write to the same place.
#[derive(Debug, Clone, PartialEq)]
pub struct Install {
    pub command: String,
    pub folder: String,
    pub runtime: Runtime,
}

/// The app's main server comes first.
pub fn find(tree: &Tree, needs: &[Need]) -> Vec<Server> {
    let finder = Finder { tree, needs };
    if let Some(server) = finder.bin_dev() {
        return vec![server];
    }
    let mut servers = finder.procfile("Procfile.dev", |_| true);
    if !servers.is_empty() {
        return servers;
    }
    servers
        .extend(finder.rails().or_else(|| finder.python()).or_else(|| finder.laravel()).or_else(|| finder.phoenix()));
    for mut server in javascript::find(tree, needs) {
        match servers.first() {
            // Phoenix runs its own watchers.
            Some(main) if main.runtime == Runtime::Program("mix") => continue,
            Some(main) if main.name == server.name => server.name = "frontend".into(),
            _ => {}
        }
        if servers.iter().all(|other| other.name != server.name) {
            servers.push(server);
        }
    }
    if servers.is_empty() { finder.procfile("Procfile", |name| name == "web") } else { servers }
}

/// The ports that commands, settings or source code give to the app's own servers.
pub fn ports(text: &str) -> Vec<u16> {
    let given = regex(concat!(
        r#"(?m)(?:(?:^|\W)(?:(?:APP|API|SERVER|HTTP|WEB|BACKEND)_)?PORT\W{1,8}|\s(?:--port|-p)[ =]|\.listen\(\s*"#,
        r#"|(?:runserver|--bind|-b)[ =]\S*?)(\d{2,5})(?:[^\d:.]|$)"#,
    ));
    given.captures_iter(text).filter_map(|found| found[1].parse().ok()).collect()
}

fn port(command: &str) -> Option<u16> {
    let is_started = |(_, commands): &&(u16, &str)| regex(&format!(r"\b({commands})\b")).is_match(command);
    ports(command).first().copied().or_else(|| USUAL_PORTS.iter().find(is_started).map(|(port, _)| *port))
}

struct Finder<'a> {
    tree: &'a Tree,
    needs: &'a [Need],
}

impl Finder<'_> {
    fn folders(&self, language: &Language) -> impl Iterator<Item = &str> {
        self.needs
            .iter()
            .filter(move |need| need.language == language)
            .flat_map(|need| &need.folders)
            .map(String::as_str)
    }

    fn server(&self, folder: &str, command: &str, runtime: Runtime, reason: String) -> Server {
        let installs = self.install(folder, runtime).into_iter().collect();
        let (name, port) = ("web".into(), port(command));
        Server { name, folder: folder.into(), command: command.into(), runtime, port, installs, reason }
    }

    fn install(&self, folder: &str, runtime: Runtime) -> Option<Install> {
        let (command, runtime) = match runtime {
            Runtime::Program("php") => ("composer install".into(), Runtime::Program("composer")),
            Runtime::Program(_) => ("mix deps.get".into(), runtime),
            Runtime::Language(language) if *language == RUBY => ("bundle install".into(), runtime),
            Runtime::Language(language) if *language == PYTHON => (self.python_install(folder)?, runtime),
            Runtime::Language(language) => {
                return javascript::install(self.tree, folder).filter(|it| it.runtime == Runtime::Language(language));
            }
        };
        Some(Install { command, folder: folder.into(), runtime })
    }

    fn rails_folder(&self) -> Option<&str> {
        self.folders(&RUBY)
            .find(|folder| ["bin/rails", "config/application.rb"].iter().any(|it| self.tree.has(&join(folder, it))))
    }

    fn bin_dev(&self) -> Option<Server> {
        let folder = self.rails_folder().filter(|folder| self.tree.has(&join(folder, "bin/dev")))?;
        let reason = format!("{} starts the Rails app", join(folder, "bin/dev"));
        let mut server = self.server(folder, "bin/dev", Runtime::Language(&RUBY), reason);
        // It runs the JavaScript bundler too.
        server.installs.extend(javascript::install(self.tree, folder));
        Some(server)
    }

    fn rails(&self) -> Option<Server> {
        let folder = self.rails_folder().filter(|folder| self.tree.has(&join(folder, "bin/rails")))?;
        let reason = format!("{} shows a Rails app", join(folder, "bin/rails"));
        Some(self.server(folder, "bin/rails server", Runtime::Language(&RUBY), reason))
    }

    /// PATH has only the first package's virtualenv, so another package counts only if a manager runs it.
    fn python(&self) -> Option<Server> {
        self.folders(&PYTHON).enumerate().find_map(|(index, folder)| {
            let (command, reason) = self.python_app(folder)?;
            let runner = match self.python_manager(folder) {
                Some(manager) => format!("{manager} run "),
                None if index == 0 || self.folders(&PYTHON).next() == Some("") => String::new(),
                None => return None,
            };
            Some(self.server(folder, &(runner + &command), Runtime::Language(&PYTHON), reason))
        })
    }

    fn python_app(&self, folder: &str) -> Option<(String, String)> {
        let manage = join(folder, "manage.py");
        if self.tree.text(&manage).to_lowercase().contains("django") {
            return Some(("python manage.py runserver".into(), format!("{manage} shows a Django app")));
        }
        ["app.py", "wsgi.py", "main.py", "app/main.py"].into_iter().find_map(|file| {
            let (path, module) = (join(folder, file), file.trim_end_matches(".py").replace('/', "."));
            let framework = self.tree.capture(&path, r"(?m)^app(?:: \w+)? = (?:\w+\.)?(Flask|FastAPI)\(")?;
            let command = match framework.as_str() {
                "Flask" => format!("flask --app {module} run --debug"),
                // Unlike uvicorn, this command also puts the app in its mode for development.
                _ if self.depends_on(folder, r"fastapi(\[standard|-cli)") => format!("fastapi dev {file}"),
                _ if self.depends_on(folder, r"uvicorn|fastapi\[all") => format!("uvicorn {module}:app --reload"),
                _ => return None,
            };
            Some((command, format!("{path} has a {framework} app")))
        })
    }

    fn depends_on(&self, folder: &str, pattern: &str) -> bool {
        let lists = ["pyproject.toml", "requirements.txt", "Pipfile"].map(|file| self.tree.code(&join(folder, file)));
        regex(&format!("(?i){pattern}")).is_match(&lists.concat())
    }

    fn python_manager(&self, folder: &str) -> Option<&'static str> {
        [folder, ""].into_iter().find_map(|folder| managers::of_python(self.tree, folder)).map(|used| used.manager.name)
    }

    /// `hatch run` installs by itself. So would `uv run`, but `dual up` could not tell that from the server's start.
    fn python_install(&self, folder: &str) -> Option<String> {
        let line = match self.python_manager(folder) {
            Some("poetry") => "poetry install --no-root",
            Some("uv") => "uv sync --inexact",
            Some("pdm") => "pdm install",
            Some("pipenv") => "pipenv install --dev",
            Some(_) => return None,
            None => {
                let is_there = |file: &&str| self.tree.has(&join(folder, file));
                let in_folder = ["requirements/dev.txt", "requirements/development.txt", "requirements/local.txt"];
                let files: Vec<&str> = match in_folder.into_iter().find(is_there) {
                    Some(file) => vec![file],
                    None => ["requirements.txt", "requirements-dev.txt"].into_iter().filter(is_there).collect(),
                };
                if !files.is_empty() {
                    return Some(format!("pip install -q -r {}", files.join(" -r ")));
                }
                self.tree.string(&join(folder, "pyproject.toml"), "/project/name").map(|_| "pip install -q -e .")?
            }
        };
        Some(line.into())
    }

    fn laravel(&self) -> Option<Server> {
        let is_laravel = self.tree.has("artisan") && self.tree.text("composer.json").contains("laravel/framework");
        is_laravel.then(|| {
            self.server("", "php artisan serve", Runtime::Program("php"), "artisan shows a Laravel app".into())
        })
    }

    fn phoenix(&self) -> Option<Server> {
        let is_phoenix =
            self.tree.code("mix.exs").contains("{:phoenix,") && self.tree.code("config/dev.exs").contains("Endpoint");
        is_phoenix
            .then(|| self.server("", "mix phx.server", Runtime::Program("mix"), "mix.exs shows a Phoenix app".into()))
    }

    /// A process is left out unless its program is one of the project's languages'. So are a database and docker.
    fn procfile(&self, file: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<Server> {
        let (text, mut servers): (_, Vec<Server>) = (self.tree.code(file), Vec::new());
        let entries = text.lines().filter_map(|line| line.split_once(':')).take(MAX_PROCESSES);
        for (index, (name, command)) in entries.map(|(name, command)| (name.trim(), command.trim())).enumerate() {
            let is_new = servers.iter().all(|server| !server.name.eq_ignore_ascii_case(name));
            let is_one_shot = ["release", "postdeploy", "migrate"].contains(&name);
            let Some(language) = self.language_of(command) else { continue };
            // A release's command runs what a build has made.
            let needs_build = file == "Procfile" && !javascript::runs_without_build(self.tree, command);
            if !is_wanted(name)
                || !is_new
                || is_one_shot
                || needs_build
                || !is_server_name(name)
                || command.contains(char::is_control)
            {
                continue;
            }
            let mut command = match self.python_manager("") {
                Some(manager)
                    if *language == PYTHON
                        && regex(r"^(python|gunicorn|uvicorn|flask|fastapi|celery)").is_match(command) =>
                {
                    format!("{manager} run {command}")
                }
                _ => command.into(),
            };
            if regex(r"\$(PORT\b|\{PORT\})").is_match(&command) {
                command = format!("export PORT=${{PORT:-{}}} && {command}", FIRST_PORT + 100 * index);
            }
            let server = self.server("", &command, Runtime::Language(language), format!("{file} lists {name}"));
            servers.push(Server { name: name.into(), ..server });
        }
        servers
    }

    fn language_of(&self, command: &str) -> Option<&'static Language> {
        let is_prefix = regex(r"^(\w+=.*|env|exec)$");
        let program = command.split_whitespace().find(|word| !is_prefix.is_match(word))?;
        let has_it = |language: &&Language| {
            let is_listed = |(name, programs): &(&str, &str)| {
                *name == language.name && regex(&format!("^({programs})$")).is_match(program)
            };
            self.folders(language).any(str::is_empty)
                && (language.commands.contains(&program) || IN_PROCFILES.iter().any(is_listed))
                && (split(program).0.is_empty() || self.tree.has(program))
        };
        LANGUAGES.into_iter().find(has_it)
    }
}
