// SPDX-License-Identifier: GPL-2.0

//! The list of violations: things that a driver did, and that no correct driver does.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

/// Keeps a driver that repeats a violation in a loop from filling memory or the test log.
const MAX_KEPT: usize = 200;

/// A reference to the list, which all NICs share.
#[derive(Clone, Default)]
pub struct Violations {
    nic: usize,
    list: Arc<Mutex<Vec<String>>>,
}

impl Violations {
    /// Returns a reference to the same list that prefixes its reports with the number of `nic`.
    pub fn for_nic(&self, nic: usize) -> Self {
        Self {
            nic,
            list: self.list.clone(),
        }
    }

    /// Prints a violation on stderr, and adds it to the list.
    pub fn report(&self, violation: impl Display) {
        let mut list = self.list.lock().unwrap();
        if list.len() < MAX_KEPT {
            let line = format!("nic {}: {violation}", self.nic);
            eprintln!("violation: {line}");
            list.push(line);
        }
    }

    /// Returns the violations so far, and empties the list.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.list.lock().unwrap())
    }
}
