// SPDX-License-Identifier: GPL-2.0

//! The control socket, through which tests inspect the model and inject faults. `docs/model.md`
//! lists the ops.

mod device;
mod inspect;
mod queues;
mod storm;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;

use serde::de::DeserializeOwned;
use serde_json::{json, Map, Value};

pub use storm::Storm;

use crate::fabric::Fabric;
use crate::timer::Shared;

type Answer<T = Value> = Result<T, String>;

/// The arguments of an op that have not been taken yet.
struct Arguments(Map<String, Value>);

impl Arguments {
    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Answer<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| format!("{name}: {error}"))
    }

    fn required<T: DeserializeOwned>(&mut self, name: &str) -> Answer<T> {
        self.optional(name)?
            .ok_or_else(|| format!("{name} is missing"))
    }

    /// Parses all that are left as one value.
    fn parse<T: DeserializeOwned>(self) -> Answer<T> {
        serde_json::from_value(Value::Object(self.0)).map_err(|error| error.to_string())
    }

    /// Checks that none is left, which an op does before it acts.
    fn end(self) -> Answer<()> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(format!("unexpected argument {name}")))
    }
}

/// Serves each connection on a thread of its own.
pub fn serve(listener: &UnixListener, shared: &'static Shared) {
    for stream in listener.incoming() {
        let stream = stream.expect("cannot accept on the control socket");
        thread::spawn(move || converse(&stream, shared));
    }
}

fn converse(mut stream: &UnixStream, shared: &Shared) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        let request = serde_json::from_str(&line?).map_err(|error| error.to_string());
        let answer =
            match request.and_then(|request| shared.with(|fabric| execute(fabric, request))) {
                Ok(value) => json!({"ok": value}),
                Err(why) => json!({"error": why}),
            };
        stream.write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(())
}

/// Runs one op.
pub fn execute(fabric: &mut Fabric, request: Map<String, Value>) -> Answer {
    let mut args = Arguments(request);
    let op: String = args.required("op")?;
    let index: usize = args.optional("nic")?.unwrap_or(0);
    let nic = fabric
        .nics
        .get_mut(index)
        .ok_or_else(|| format!("there is no NIC {index}"))?;

    if let Some(report) = inspect::report(nic, &op) {
        return args.end().map(|()| report);
    }
    match op.as_str() {
        "violations" => return args.end().map(|()| json!(fabric.violations.take())),
        "qp" => {
            let number = queues::pick_qp(nic, &mut args)?;
            return args.end().map(|()| inspect::qp(nic, number));
        }
        "cq" => {
            let (id, _) = queues::pick_cq(nic, &mut args)?;
            return args.end().map(|()| inspect::cq(nic, id));
        }
        "configure" => {
            nic.config = nic.config.with(args.0)?;
            return Ok(json!(nic.config));
        }
        "trace_start" => {
            let path: PathBuf = args.required("path")?;
            args.end()?;
            fabric.trace.start(&path)?;
        }
        "trace_mark" => {
            let label: Value = args.required("label")?;
            args.end()?;
            fabric
                .trace
                .write(|| json!({"type": "mark", "label": label}));
        }
        "trace_stop" => args.end().map(|()| fabric.trace.stop())?,
        _ => {
            let mut ops = queues::OPS.iter().chain(storm::OPS).chain(device::OPS);
            let (_, run) = ops
                .find(|(name, _)| *name == op)
                .ok_or_else(|| format!("there is no op {op}"))?;
            run(nic, args)?;
        }
    }
    Ok(Value::Null)
}

/// An op that changes a NIC and has no result, with its name.
type Op = (
    &'static str,
    fn(&mut crate::nic::Nic, Arguments) -> Answer<()>,
);
