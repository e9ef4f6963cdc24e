// SPDX-License-Identifier: GPL-2.0

//! The rules of the `command_fault` op, which make firmware commands fail.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::{Message, REPLY_HEADER, REQUEST_HEADER};
use super::{commands, opcode, Command};
use crate::nic::Nic;

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
enum CommandId {
    Opcode(u32),
    Name(String),
}

/// Selects commands, and says what happens to them. `docs/model.md` describes the fields. The
/// default value changes nothing.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandFault {
    command: Option<CommandId>,
    when: BTreeMap<String, u64>,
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

impl Default for CommandFault {
    fn default() -> Self {
        Self {
            command: None,
            when: BTreeMap::new(),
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

impl CommandFault {
    /// Refuses a rule that could never have the effect that it asks for.
    pub fn validate(&self) -> Result<(), String> {
        let replies: Vec<_> = commands()
            .filter(|command| self.matches(command))
            .map(|command| Message::zeroed(REPLY_HEADER, command.reply))
            .collect();
        if replies.is_empty() {
            return Err("there is no such command".into());
        }
        let is_in_a_request = |name: &str| {
            commands()
                .filter(|command| self.matches(command))
                .any(|command| Message::zeroed(REQUEST_HEADER, command.request).has(name))
        };
        if let Some(name) = self.when.keys().find(|name| !is_in_a_request(name)) {
            return Err(format!("the request has no field {name}"));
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
            Some(CommandId::Opcode(opcode)) => *opcode == command.opcode,
            Some(CommandId::Name(name)) => name == command.name,
            // mana.ko queries its statistics every two seconds. Counting those commands would make
            // `nth` depend on timing.
            None => command.opcode != opcode::MANA_QUERY_GF_STAT,
        }
    }

    /// Counts `command` if it matches, and returns whether the fault applies to it.
    fn count_and_check(&mut self, command: &Command, request: &Message) -> bool {
        let has_value =
            |(name, &value): (&String, &u64)| request.describe()["fields"][name] == value;
        if !self.matches(command) || !self.when.iter().all(has_value) {
            return false;
        }
        self.seen += 1;
        let hit = self.seen >= self.nth && (self.count == 0 || self.hit < self.count);
        self.hit += u64::from(hit);
        hit
    }

    pub(super) fn overwrite_fields(&self, reply: &mut Message) {
        for (name, &value) in &self.set {
            if reply.has(name) {
                reply.set(name, value);
            }
        }
    }
}

impl Nic {
    /// Lets every rule count `command`, and returns the newest rule that applies to it.
    pub(super) fn take_fault(
        &mut self,
        command: &Command,
        request: &Message,
    ) -> Option<CommandFault> {
        let mut newest_hit = None;
        for fault in &mut self.command_faults {
            if fault.count_and_check(command, request) {
                newest_hit = Some(fault.clone());
                self.teardown_checks_waived |= !command.name.starts_with("query_");
            }
        }
        newest_hit
    }
}
