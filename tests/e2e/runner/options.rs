//! The command line of the end-to-end tests: libtest's options, any number of filters, `--matrix` and `--times`.

use libtest_mimic::Arguments;

use super::suite::Suite;

/// libtest's options that take the next word as their value.
const TAKES_VALUE: [&str; 6] = ["--skip", "--test-threads", "--logfile", "--color", "--format", "-Z"];
/// Most tests spend about half of their time waiting for the engine or for a timer.
const WORKERS_PER_CORE: usize = 2;

pub struct Options {
    pub libtest: Arguments,
    pub prints_times: bool,
    is_matrix: bool,
    /// libtest-mimic takes only one filter, so the runner applies them itself.
    filters: Vec<String>,
}

impl Options {
    pub fn from_command_line() -> Self {
        let (mut prints_times, mut is_matrix, mut filters) = (false, false, Vec::new());
        let mut words = std::env::args();
        let mut for_libtest = Vec::from_iter(words.next());
        while let Some(word) = words.next() {
            match word.as_str() {
                "--times" => prints_times = true,
                "--matrix" => is_matrix = true,
                option if TAKES_VALUE.contains(&option) => for_libtest.extend([word].into_iter().chain(words.next())),
                option if option.starts_with('-') => for_libtest.push(word),
                _ => filters.push(word),
            }
        }
        let mut libtest = Arguments::from_iter(for_libtest);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        libtest.test_threads.get_or_insert(cores * WORKERS_PER_CORE);
        Self { libtest, prints_times, is_matrix, filters }
    }

    /// Whether the test appears in the output at all.
    pub fn shows(&self, name: &str, suite: Suite) -> bool {
        let matches = |filter: &String| if self.libtest.exact { name == filter } else { name.contains(filter) };
        let is_named = self.filters.is_empty() || self.filters.iter().any(matches);
        is_named && (suite == Suite::Matrix || !self.is_matrix)
    }

    /// Whether a test of this suite runs when it is shown. A filter runs the tests that it names in either suite.
    pub fn runs(&self, suite: Suite) -> bool {
        suite == Suite::Gate || self.is_matrix || !self.filters.is_empty()
    }
}
