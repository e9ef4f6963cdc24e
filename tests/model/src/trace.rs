// SPDX-License-Identifier: GPL-2.0

//! The trace file, which all NICs share.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{json, Value};

/// Builds an element of a record's `ids`: the place of a field that is an address or a handle.
pub fn id_entry(name: &str, offset: usize, size: usize, kind: &str) -> Value {
    json!({"name": name, "offset": offset, "size": size, "kind": kind})
}

/// A shared reference to the trace file, if one is open.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Option<File>>>);

impl Trace {
    /// Creates a file, and writes all further records to it.
    pub fn start(&self, path: &Path) -> Result<(), String> {
        let file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
        *self.0.lock().unwrap() = Some(file);
        Ok(())
    }

    /// Closes the file.
    pub fn stop(&self) {
        *self.0.lock().unwrap() = None;
    }

    /// Appends a record. `record` is called only if a trace file is open.
    pub fn write(&self, record: impl FnOnce() -> Value) {
        if let Some(file) = self.0.lock().unwrap().as_mut() {
            file.write_all(format!("{}\n", record()).as_bytes())
                .expect("cannot write the trace");
        }
    }
}
