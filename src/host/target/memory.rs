//! Asks a running container how much memory it uses, for when its control group is on another machine.

use std::io::ErrorKind;

use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::host::target::bundle::build_id;
use crate::host::target::site::Lookout;

/// The link answers at once, and starts no process there. Without a broker, `exec` runs a command in the container and
/// returns its stdout.
pub fn ask(at: Lookout<'_>, record: &Record, exec: impl FnOnce(Vec<String>) -> Option<Vec<u8>>) -> Option<u64> {
    // An earlier build's supervisor does not know the question.
    if record.build != build_id() {
        return None;
    }
    match (at.memory_by_broker)(record) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            let argv = [record.transport.supervisor()?, &["memory".into()]].concat();
            serde_json::from_slice(&exec(argv)?).ok()?
        }
        answer => answer.or_log("ask what the container uses")?,
    }
}
