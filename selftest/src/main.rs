// SPDX-License-Identifier: GPL-2.0

//! The program behind `mana-ib selftest`. See `docs/selftest.md`.
//!
//! It uses the uverbs ABI directly, because libibverbs hides the CQEs and doorbells that the
//! questions are about. It shares no code with the driver, and runs on the kernel's C driver too.

#![deny(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stderr,
    clippy::print_stdout,
    clippy::undocumented_unsafe_blocks,
    clippy::unwrap_used
)]

mod checks;
mod error;
mod findings;
mod json;
mod limits;
mod loopback;
mod output;
mod questions;
mod reset;
#[allow(unsafe_code)]
mod sys;
mod sysfs;
mod transfer;
mod verbs;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use error::Result;
use findings::Findings;
use loopback::Rnic;
use output::Output;
use sysfs::Device;
use verbs::context::Context;

const USAGE: &str = "usage: mana-ib selftest [--device NAME] [--deadline SECONDS] [FILE]

Takes each verb through loopback, and writes the device's limits and behaviour to FILE.
The default is mana-device.json, and - is standard output.
If waits for the device time out, the run ends within SECONDS, by default 60.";

const USAGE_ERROR: u8 = 2;
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);

struct Options {
    device: Option<String>,
    deadline: Duration,
    path: PathBuf,
}

/// Returns the exit status if there is nothing to run.
fn parse_arguments() -> std::result::Result<Options, ExitCode> {
    let refuse = |why: &str| {
        let _ = writeln!(io::stderr(), "{why}\n{USAGE}");
        ExitCode::from(USAGE_ERROR)
    };
    let (mut device, mut deadline, mut path) = (None, DEFAULT_DEADLINE, None);
    let mut arguments = env::args_os().skip(1);
    while let Some(argument) = arguments.next() {
        match &*argument.to_string_lossy() {
            "-h" | "--help" => {
                let _ = writeln!(io::stdout(), "{USAGE}");
                return Err(ExitCode::SUCCESS);
            }
            "--device" => {
                let name = arguments
                    .next()
                    .ok_or_else(|| refuse("--device needs a name"))?;
                device = Some(name.to_string_lossy().into_owned());
            }
            "--deadline" => {
                deadline = arguments
                    .next()
                    .and_then(|seconds| seconds.to_str()?.parse().ok())
                    .map(Duration::from_secs)
                    .ok_or_else(|| refuse("--deadline needs a number of seconds"))?;
            }
            option if option.starts_with('-') && option != "-" => {
                return Err(refuse(&format!("there is no option {option}")));
            }
            _ if path.is_some() => return Err(refuse("there is more than one FILE")),
            _ => path = Some(PathBuf::from(&argument)),
        }
    }
    let path = path.unwrap_or_else(|| "mana-device.json".into());
    Ok(Options {
        device,
        deadline,
        path,
    })
}

/// Returns whether the device has passed.
fn run(options: &Options) -> Result<bool> {
    let device = Device::find(options.device.as_deref())?;
    let context = Context::open(&device.uverbs_path)?;
    let rnic = Rnic::new(&device, &context)?;
    let output = Output::new(&options.path)?;

    let mut findings = Findings::new(&rnic, output.log(), options.deadline);
    // The limits come first, because a device that runs no request still has them.
    findings.ask_keys(limits::KEYS);
    findings.run_checks(checks::CHECKS);
    findings.observe(&[questions::WQE_FORMAT]);
    findings.ask_keys(questions::KEYS);
    findings.observe(questions::OBSERVATIONS);

    output.write(&findings.to_json())?;
    if let Output::File(path) = output {
        findings.log("wrote", path.display());
    }
    Ok(findings.has_passed())
}

fn main() -> ExitCode {
    let options = match parse_arguments() {
        Ok(options) => options,
        Err(status) => return status,
    };
    match run(&options) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "problem: {error}");
            ExitCode::FAILURE
        }
    }
}
