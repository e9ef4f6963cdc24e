// SPDX-License-Identifier: GPL-2.0

//! The record of what a driver did that no correct driver does.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

/// A driver that is wrong in a loop must not fill memory or the runner's log.
const MAX_KEPT: usize = 200;

/// A handle on the one list that all NICs share.
#[derive(Clone, Default)]
pub struct Violations {
    nic: usize,
    list: Arc<Mutex<Vec<String>>>,
}

impl Violations {
    /// A handle that reports in the name of `nic`.
    pub fn for_nic(&self, nic: usize) -> Self {
        Self {
            nic,
            list: self.list.clone(),
        }
    }

    /// Prints and keeps one violation.
    pub fn report(&self, what: impl Display) {
        let mut list = self.list.lock().unwrap();
        if list.len() < MAX_KEPT {
            let line = format!("nic {}: {what}", self.nic);
            eprintln!("violation: {line}");
            list.push(line);
        }
    }

    /// Empties the list.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.list.lock().unwrap())
    }
}
