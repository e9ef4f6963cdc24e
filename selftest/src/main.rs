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
mod questions;
#[allow(unsafe_code)]
mod sys;
mod sysfs;
mod transfer;
mod verbs;

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use error::{Error, Result};
use findings::Findings;
use loopback::Rnic;
use sysfs::Device;
use verbs::context::Context;

const USAGE: &str = "usage: mana-ib selftest [--device NAME] [FILE]

Takes each verb through loopback, and writes the device's limits and behaviour to FILE.
The default is mana-device.json, and - is standard output.";

const USAGE_ERROR: u8 = 2;

struct Options {
    device: Option<String>,
    path: PathBuf,
}

/// Returns the exit status if there is nothing to run.
fn parse_arguments() -> std::result::Result<Options, ExitCode> {
    let refuse = |why: &str| {
        let _ = writeln!(io::stderr(), "{why}\n{USAGE}");
        ExitCode::from(USAGE_ERROR)
    };
    let (mut device, mut path) = (None, None);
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
            option if option.starts_with('-') && option != "-" => {
                return Err(refuse(&format!("there is no option {option}")));
            }
            _ if path.is_some() => return Err(refuse("there is more than one FILE")),
            _ => path = Some(PathBuf::from(&argument)),
        }
    }
    let path = path.unwrap_or_else(|| "mana-device.json".into());
    Ok(Options { device, path })
}

/// Returns whether the device has passed.
fn run(options: &Options) -> Result<bool> {
    let device = Device::find(options.device.as_deref())?;
    let context = Context::open(&device.uverbs_path)?;
    let rnic = Rnic::new(&device, &context)?;

    let path = options.path.display();
    let cannot_write = |error| Error::Failed(format!("cannot write {path}: {error}"));
    let to_stdout = options.path.as_os_str() == "-";
    let (mut file, log): (Box<dyn Write>, Box<dyn Write>) = if to_stdout {
        (Box::new(io::stdout()), Box::new(io::stderr()))
    } else {
        let file = File::create(&options.path).map_err(cannot_write)?;
        (Box::new(file), Box::new(io::stdout()))
    };

    let mut findings = Findings::new(&rnic, log);
    findings.run_checks(checks::CHECKS);
    findings.ask_keys(limits::KEYS);
    findings.ask_keys(questions::KEYS);
    findings.observe(questions::OBSERVATIONS);

    writeln!(file, "{}", findings.to_json()).map_err(cannot_write)?;
    if !to_stdout {
        findings.log("wrote", path);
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
