// SPDX-License-Identifier: GPL-2.0

//! Runs the steps, prints a line for each, and collects the results for the file.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::error::{Error, Result, TIMEOUT};
use crate::json::Json;
use crate::loopback::Rnic;
use crate::sysfs;
use crate::verbs::qp::QpKind;

/// The name of a check or a question, and the function that runs it.
pub type Step<T> = (&'static str, fn(&Rnic) -> Result<T>);

/// What mana.ko has been told by the firmware, by its names in debugfs.
const MANA_DEBUGFS_FILES: [&str; 6] = [
    "gdma_protocol_ver",
    "pf_cap_flags1",
    "adapter-MTU",
    "vport0/port_handle",
    "vport0/max_sq",
    "vport0/max_rq",
];

pub struct Findings<'a> {
    rnic: &'a Rnic<'a>,
    log: Box<dyn Write>,
    keys: Vec<(&'static str, Json)>,
    observed: Vec<(&'static str, Json)>,
    skipped: Vec<(&'static str, String)>,
    problems: Vec<(&'static str, String)>,
    start: Instant,
    deadline: Duration,
    has_timed_out: bool,
    /// Why no further step runs.
    stopped_by: Option<String>,
}

impl<'a> Findings<'a> {
    pub fn new(rnic: &'a Rnic<'a>, log: Box<dyn Write>, deadline: Duration) -> Self {
        let driver = match sysfs::read("/sys/module/mana_ib/version") {
            Some(version) => format!("the Rust driver {version}"),
            None => "the kernel's C driver".into(),
        };
        let release = sysfs::read("/proc/sys/kernel/osrelease").unwrap_or_default();
        let mana_debugfs = MANA_DEBUGFS_FILES
            .into_iter()
            .filter_map(|file| Some((file, rnic.device.mana_debugfs(file)?)));
        let mut findings = Self {
            rnic,
            log,
            keys: Vec::new(),
            observed: vec![
                ("driver", driver.as_str().into()),
                ("kernel", release.into()),
                ("adapter_caps", Json::object(rnic.adapter_caps.clone())),
                ("mana_debugfs", Json::object(mana_debugfs)),
                ("max_sge", rnic.attr.max_sge.into()),
            ],
            skipped: Vec::new(),
            problems: Vec::new(),
            start: Instant::now(),
            deadline,
            has_timed_out: false,
            stopped_by: None,
        };
        let (name, port) = (&rnic.device.name, rnic.path.port);
        let (port_num, address) = (port.port_num, port.gid.to_canonical());
        findings.log(
            "testing",
            format_args!("{name} port {port_num}, {address}, under {driver}"),
        );
        findings
    }

    /// Prints a line in the format of `mana-ib doctor`. The run goes on if nobody reads it.
    pub fn log(&mut self, label: &str, text: impl Display) {
        let _ = writeln!(self.log, "{label:>7}: {text}");
    }

    fn stop(&mut self, why: String) {
        self.log("skipped", format_args!("all further steps: {why}"));
        self.stopped_by = Some(why);
    }

    /// Stops the run if one more time-out would end after the deadline. A run without time-outs
    /// is not cut short, however slow its VM is.
    fn check_deadline(&mut self) {
        let is_late = self.start.elapsed().saturating_add(TIMEOUT) > self.deadline;
        if is_late && self.has_timed_out && self.stopped_by.is_none() {
            let seconds = self.deadline.as_secs();
            self.stop(format!(
                "the run would exceed its --deadline of {seconds} s"
            ));
        }
    }

    /// After a time-out, stops the run if a plain RC exchange times out too.
    fn check_that_the_device_answers(&mut self) {
        self.has_timed_out = true;
        self.check_deadline();
        let rnic = self.rnic;
        let exchange = || rnic.pair(QpKind::Rc)?.exchange(rnic);
        if self.stopped_by.is_none() && matches!(exchange(), Err(Error::TimedOut(_))) {
            self.stop("the device has stopped answering".into());
        }
    }

    /// Returns a step's result, or records why there is none.
    fn run<T>(&mut self, &(name, step): &Step<T>) -> Option<T> {
        self.check_deadline();
        if let Some(why) = &self.stopped_by {
            self.skipped.push((name, why.clone()));
            return None;
        }
        let (result, destroys) = (step(self.rnic), self.rnic.context.check_destroys());
        let error = match result.and_then(|value| destroys.map(|()| value)) {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        if let Error::Skipped(why) = error {
            self.log("skipped", format_args!("{name}: {why}"));
            self.skipped.push((name, why));
            return None;
        }
        self.log("problem", format_args!("{name}: {error}"));
        self.problems.push((name, error.to_string()));
        if matches!(error, Error::TimedOut(_)) {
            self.check_that_the_device_answers();
        }
        None
    }

    pub fn run_checks(&mut self, checks: &[Step<()>]) {
        for check in checks {
            if self.run(check).is_some() {
                self.log("ok", check.0);
            }
        }
    }

    fn ask(&mut self, questions: &[Step<Json>]) -> Vec<(&'static str, Json)> {
        let answer = |question: &Step<Json>| {
            let (name, value) = (question.0, self.run(question)?);
            self.log("answer", format_args!("{name}: {value}"));
            Some((name, value))
        };
        questions.iter().filter_map(answer).collect()
    }

    /// Asks questions whose names are keys of the model's configuration.
    pub fn ask_keys(&mut self, questions: &[Step<Json>]) {
        let answers = self.ask(questions);
        self.keys.extend(answers);
    }

    /// Asks questions that the model has no key for.
    pub fn observe(&mut self, questions: &[Step<Json>]) {
        let answers = self.ask(questions);
        self.observed.extend(answers);
    }

    pub fn has_passed(&self) -> bool {
        self.problems.is_empty()
    }

    /// The text of the file. It has no time, address or id, so one device always gives the same.
    pub fn to_json(&self) -> String {
        let outcomes = [
            ("skipped", Json::object(self.skipped.clone())),
            ("problems", Json::object(self.problems.clone())),
        ];
        let observed = Json::object(self.observed.iter().cloned().chain(outcomes));
        Json::object(self.keys.iter().cloned().chain([("observed", observed)])).to_lines()
    }
}
