//! The copier, which copies volumes in a helper container. The sources are mounted read-only.
//!
//! It works in steps, because the containers that use the sources are paused for one step only. It measures the sources,
//! prepares to read them quickly, copies them in one pass, and then makes the copies durable. Its memory does not grow
//! with their size.

mod attributes;
mod beside;
mod chores;
mod contents;
mod copy;
mod freeze;
mod measure;
mod prepare;
#[cfg(test)]
mod tests;
mod volume;
mod walk;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use self::volume::Volume;
use crate::common::model::report::{self, FAILED};
use crate::common::proto::copier::{Fault, Order, Report};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// A connection to an engine on another machine can die without ever being closed.
const ORDER_TIMEOUT: Duration = Duration::from_secs(3600);

/// `paths` has each volume's source and destination.
pub fn run(paths: &[OsString]) -> report::Result<()> {
    let orders = read_orders();
    send(&run_steps(paths, &orders).map_or_else(Report::Failed, |()| Report::Finished));
    // Podman may drop the last output of a container that has ended, so the caller is the one to end it.
    let _ = orders.recv_timeout(ORDER_TIMEOUT);
    Ok(())
}

fn run_steps(paths: &[OsString], orders: &Receiver<Order>) -> Result<(), Fault> {
    let await_order = |expected: Order| {
        if orders.recv_timeout(ORDER_TIMEOUT) != Ok(expected) {
            give_up();
        }
    };
    if let Some(chore) = paths.first().and_then(|word| serde_json::from_slice(word.as_encoded_bytes()).ok()) {
        with_progress(&[], || chores::run(chore, &paths[1..]).map(|()| send(&Report::Done)))?;
        await_order(Order::Finish);
        return Ok(());
    }
    let pairs = paths.as_chunks().0.iter().enumerate();
    let volumes = pairs.map(|(index, [source, copy])| Volume::open(index, Path::new(source), Path::new(copy)));
    let volumes = volumes.collect::<Result<Vec<Volume>, Fault>>()?;
    with_progress(&volumes, || measure::all(&volumes).map(|measured| send(&Report::Measured(measured))))?;
    await_order(Order::Prepare);
    with_progress(&volumes, || prepare::all(&volumes).map(|()| send(&Report::Prepared)))?;
    await_order(Order::Copy);
    with_progress(&volumes, || copy::all(&volumes).map(|sizes| send(&Report::Copied(sizes))))?;
    await_order(Order::Finish);
    with_progress(&volumes, || volumes.iter().try_for_each(Volume::finish))
}

/// The engine closes the input when the caller has gone. The process then ends, whatever it is doing.
fn read_orders() -> Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || {
        let lines = io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
        let _ = { lines }.try_for_each(|order| sender.send(order));
        give_up();
    });
    orders
}

fn with_progress<T>(volumes: &[Volume], step: impl FnOnce() -> T) -> T {
    volumes.iter().for_each(|volume| volume.progress.reset());
    thread::scope(|scope| {
        let (_ends_with_the_step, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                send(&Report::Progress(volumes.iter().map(|volume| volume.progress.size()).sum()));
            }
        });
        step()
    })
}

fn send(report: &Report) {
    if io::stdout().write_all(format!("{}\n", serde_json::json!(report)).as_bytes()).is_err() {
        give_up();
    }
}

fn give_up() -> ! {
    std::process::exit(FAILED)
}
