// SPDX-License-Identifier: GPL-2.0

//! A model of the MANA NIC and its switch, as a vfio-user server. See `docs/model.md`.
//!
//! All state is in one [`fabric::Fabric`] behind one lock. There is a thread for each NIC's socket,
//! one for each control connection, and one for the timers.
//!
//! Hardware names follow Linux's `gdma.h`, `hw_channel.h`, `mana.h` and `mana_ib.h`.

mod bar;
mod bits;
mod config;
mod control;
mod dma_region;
mod doorbell;
mod eth;
mod fabric;
mod feature;
mod firmware;
mod guest_memory;
mod handles;
mod mr;
mod msix;
mod nic;
mod objects;
mod pci;
mod queue;
mod quirks;
mod rdma;
mod server;
mod shared;
mod task;
#[cfg(test)]
mod tests;
mod timer;
mod trace;
mod violations;

use std::error::Error;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{fs, io, panic, thread};

use config::Config;
use fabric::Fabric;
use shared::SharedFabric;

const USAGE: &str =
    "usage: mana-model --control SOCK --nic SOCK [--nic SOCK ...] [--trace FILE] [--config JSON]
       mana-model --check-config JSON";

fn main() -> ExitCode {
    // Exit if any thread panics: otherwise the guests would hang.
    let print_panic = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print_panic(info);
        process::exit(101);
    }));

    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mana-model: {error}\n{USAGE}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut args = pico_args::Arguments::from_env();
    if args.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return Ok(());
    }
    if let Some(text) = args.opt_value_from_str::<_, String>("--check-config")? {
        if let Err(why) = Config::parse(&text) {
            eprintln!("{why}");
            process::exit(1);
        }
        return Ok(());
    }
    let control_path: PathBuf = args.value_from_str("--control")?;
    let nic_paths: Vec<PathBuf> = args.values_from_str("--nic")?;
    let trace_path: Option<PathBuf> = args.opt_value_from_str("--trace")?;
    let config = args
        .opt_value_from_fn("--config", Config::parse)?
        .unwrap_or_default();
    if let Some(extra) = args.finish().first() {
        return Err(format!("unexpected argument {extra:?}").into());
    }
    if !(1..=usize::from(u8::MAX)).contains(&nic_paths.len()) {
        return Err("give --nic 1 to 255 times".into());
    }

    let fabric = Fabric::new(nic_paths.len(), &config);
    if let Some(path) = trace_path {
        fabric.trace.start(&path)?;
    }
    let shared: &SharedFabric = Box::leak(Box::new(SharedFabric::new(fabric)));

    for (index, path) in nic_paths.iter().enumerate() {
        let socket =
            server::listen(path).map_err(|error| format!("{}: {error}", path.display()))?;
        thread::spawn(move || server::serve(&socket, shared, index));
    }
    let control = UnixListener::bind(&control_path)
        .map_err(|error| format!("{}: {error}", control_path.display()))?;
    thread::spawn(move || control::serve(&control, shared));
    thread::spawn(|| shared.run_timers());

    println!("ready");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    for path in nic_paths.iter().chain([&control_path]) {
        // The test harness may have removed the folder already.
        let _ = fs::remove_file(path);
    }
    Ok(())
}
