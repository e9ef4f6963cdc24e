// SPDX-License-Identifier: GPL-2.0

//! The control socket, through which tests inspect the model and inject faults. `docs/model.md`
//! lists the ops.

mod cq_faults;
mod device_faults;
pub mod event_storm;
mod inspect;
mod qp_faults;
mod select;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::thread;

use serde::de::DeserializeOwned;
use serde_json::{json, Map, Value};

use crate::fabric::Fabric;
use crate::nic::Nic;
use crate::shared::SharedFabric;
use select::{select_cq, select_qp};

type OpResult<T = Value> = Result<T, String>;

/// The name and the handler of an op that changes one NIC and returns no value.
type Op = (&'static str, fn(&mut Nic, Arguments) -> OpResult<()>);

/// The arguments of an op. Reading an argument removes it, so that unknown ones are left over.
struct Arguments(Map<String, Value>);

impl Arguments {
    fn optional<T: DeserializeOwned>(&mut self, name: &str) -> OpResult<Option<T>> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default())
            .map_err(|error| format!("{name}: {error}"))
    }

    fn required<T: DeserializeOwned>(&mut self, name: &str) -> OpResult<T> {
        self.optional(name)?
            .ok_or_else(|| format!("{name} is missing"))
    }

    /// Parses all remaining arguments as one structure.
    fn parse<T: DeserializeOwned>(self) -> OpResult<T> {
        serde_json::from_value(Value::Object(self.0)).map_err(|error| error.to_string())
    }

    /// Fails if any argument has not been read. An op calls this before it changes anything.
    fn end(self) -> OpResult<()> {
        self.0
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(format!("unexpected argument {name}")))
    }
}

/// Serves each connection on a thread of its own.
pub fn serve(listener: &UnixListener, shared: &'static SharedFabric) {
    for stream in listener.incoming() {
        let stream = stream.expect("cannot accept on the control socket");
        thread::spawn(move || serve_connection(&stream, shared));
    }
}

fn serve_connection(mut stream: &UnixStream, shared: &SharedFabric) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        let request = serde_json::from_str(&line?).map_err(|error| error.to_string());
        let reply = match request.and_then(|request| shared.with(|fabric| execute(fabric, request)))
        {
            Ok(value) => json!({"ok": value}),
            Err(why) => json!({"error": why}),
        };
        stream.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

/// Runs one op.
pub fn execute(fabric: &mut Fabric, request: Map<String, Value>) -> OpResult {
    let mut args = Arguments(request);
    let op: String = args.required("op")?;
    let index: usize = args.optional("nic")?.unwrap_or(0);
    let nic = fabric
        .nics
        .get_mut(index)
        .ok_or_else(|| format!("there is no NIC {index}"))?;

    if let Some(description) = inspect::describe(nic, &op) {
        return args.end().map(|()| description);
    }
    match op.as_str() {
        "violations" => return args.end().map(|()| json!(fabric.violations.take())),
        "qp" => {
            let qpn = select_qp(nic, &mut args)?;
            return args.end().map(|()| inspect::describe_qp(nic, qpn));
        }
        "cq" => {
            let (id, _) = select_cq(nic, &mut args)?;
            return args.end().map(|()| inspect::describe_cq(nic, id));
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
            let mut ops = [
                qp_faults::OPS,
                cq_faults::OPS,
                event_storm::OPS,
                device_faults::OPS,
            ]
            .into_iter()
            .flatten();
            let (_, handler) = ops
                .find(|(name, _)| *name == op)
                .ok_or_else(|| format!("there is no op {op}"))?;
            handler(nic, args)?;
        }
    }
    Ok(Value::Null)
}
