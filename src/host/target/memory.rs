//! Asks a running container how much memory it uses, for when its control group is on another machine.

use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::host::daemon::Presence;
use crate::host::daemon::broker::{BrokerClient, BrokerReply};
use crate::host::target::bundle::build_id;
use crate::host::target::site::Lookout;

/// The link answers at once, and starts no process there. Without a broker, `exec` runs a command in the container and
/// returns its stdout.
pub fn ask(at: Lookout<'_>, record: &Record, exec: impl FnOnce(Vec<String>) -> Option<Vec<u8>>) -> Option<u64> {
    // An earlier build's supervisor does not know the question.
    if record.build != build_id() {
        return None;
    }
    let broker = BrokerClient::new(at.home, at.dir, &record.build);
    if broker.daemon.presence() == Presence::Absent {
        let argv = [record.transport.supervisor()?, &["memory".into()]].concat();
        return serde_json::from_slice(&exec(argv)?).ok()?;
    }
    match broker.memory(&record.id).or_log("ask what the container uses")? {
        BrokerReply::Memory(bytes) => bytes,
        _ => None,
    }
}
