// SPDX-License-Identifier: GPL-2.0

//! Rules that make commands go wrong.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::{Message, REPLY_HEADER};
use super::{commands, stats, Command};
use crate::nic::Nic;

/// A command, as a test names it.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
enum Choice {
    Opcode(u32),
    Name(String),
}

/// Which commands to hit, and with what. The default does nothing to them.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    command: Option<Choice>,
    nth: u64,
    count: u64,
    pub(super) status: Option<u32>,
    pub(super) ignore: bool,
    pub(super) drop: bool,
    pub(super) delay_ms: Option<u32>,
    pub(super) hold: bool,
    pub(super) length: Option<usize>,
    set: BTreeMap<String, u64>,
    #[serde(skip_deserializing)]
    seen: u64,
    #[serde(skip_deserializing)]
    hit: u64,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            command: None,
            nth: 1,
            count: 1,
            status: None,
            ignore: false,
            drop: false,
            delay_ms: None,
            hold: false,
            length: None,
            set: BTreeMap::new(),
            seen: 0,
            hit: 0,
        }
    }
}

impl Rule {
    /// Refuses a rule that could never do what it says.
    pub fn validate(&self) -> Result<(), String> {
        let replies: Vec<_> = commands()
            .filter(|command| self.matches(command))
            .map(|command| Message::zeroed(REPLY_HEADER, command.reply))
            .collect();
        if replies.is_empty() {
            return Err("there is no such command".into());
        }
        if self.nth == 0 {
            return Err("nth counts from 1".into());
        }
        if self.hold && (self.ignore || self.drop || self.delay_ms.is_some()) {
            return Err("hold cannot be combined with ignore, drop or delay_ms".into());
        }
        match self
            .set
            .keys()
            .find(|name| !replies.iter().any(|reply| reply.has(name)))
        {
            Some(name) => Err(format!("the reply has no field {name}")),
            None => Ok(()),
        }
    }

    fn matches(&self, command: &Command) -> bool {
        match &self.command {
            Some(Choice::Opcode(opcode)) => *opcode == command.opcode,
            Some(Choice::Name(name)) => name == command.name,
            // It comes every two seconds, and would make "the n-th command" a matter of luck.
            None => command.opcode != stats::PERIODIC,
        }
    }

    /// Counts `command`, and returns whether it is hit.
    fn offer(&mut self, command: &Command) -> bool {
        if !self.matches(command) {
            return false;
        }
        self.seen += 1;
        let hit = self.seen >= self.nth && (self.count == 0 || self.hit < self.count);
        self.hit += u64::from(hit);
        hit
    }

    pub(super) fn rewrite(&self, reply: &mut Message) {
        for (name, &value) in &self.set {
            if reply.has(name) {
                reply.set(name, value);
            }
        }
    }
}

impl Nic {
    /// Shows `command` to every rule, and returns the newest that hits it.
    pub(super) fn take_fault(&mut self, command: &Command) -> Option<Rule> {
        let mut fault = None;
        for rule in &mut self.command_faults {
            if rule.offer(command) {
                fault = Some(rule.clone());
                self.disturbed |= !command.name.starts_with("query_");
            }
        }
        fault
    }
}
