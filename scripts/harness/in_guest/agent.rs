// SPDX-License-Identifier: GPL-2.0

//! Runs commands in a guest for the host, over a virtio serial port.
//!
//! A frame is a kind byte, a job number and a payload length (both 32 bits, little-endian), then
//! the payload. `job.py` is the other end.

use std::collections::HashMap;
use std::ffi::{c_int, c_short, c_ulong, OsStr};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{mpsc, Mutex};
use std::{env, thread};

// From the host.
const START: u8 = b'S';
const INPUT: u8 = b'I';
const CLOSE_INPUT: u8 = b'C';
const KILL: u8 = b'K';
// To the host.
const READY: u8 = b'R';
const STDOUT: u8 = b'O';
const STDERR: u8 = b'E';
const EXIT: u8 = b'X';

const POLLIN: c_short = 1;

#[repr(C)]
struct PollFd {
    fd: c_int,
    events: c_short,
    revents: c_short,
}

unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn pidfd_open(pid: c_int, flags: u32) -> c_int;
    fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
}

/// The sending side of the port.
struct Host(Mutex<File>);

impl Host {
    fn send(&self, kind: u8, job: u32, payload: &[u8]) {
        let length = payload.len() as u32;
        let frame = [
            &[kind],
            &job.to_le_bytes()[..],
            &length.to_le_bytes(),
            payload,
        ]
        .concat();
        let mut port = self.0.lock().expect("no sender panics");
        port.write_all(&frame).expect("the host is listening");
    }
}

fn receive(port: &mut File) -> io::Result<(u8, u32, Vec<u8>)> {
    let mut header = [0; 9];
    port.read_exact(&mut header)?;
    let [kind, j0, j1, j2, j3, length @ ..] = header;
    let mut payload = vec![0; u32::from_le_bytes(length) as usize];
    port.read_exact(&mut payload)?;
    Ok((kind, u32::from_le_bytes([j0, j1, j2, j3]), payload))
}

fn spawn(script: &[u8]) -> io::Result<Child> {
    Command::new("/bin/sh")
        .arg("-c")
        .arg(OsStr::from_bytes(script))
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

/// Feeds a job from a thread, so that one that does not read holds up no other.
fn feed(mut stdin: ChildStdin) -> mpsc::Sender<Vec<u8>> {
    let (sender, chunks) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || chunks.iter().try_for_each(|chunk| stdin.write_all(&chunk)));
    sender
}

/// Waits until one of `files` can be read, and returns the first such. `None` entries are skipped.
fn first_readable(files: &[Option<File>; 3]) -> io::Result<usize> {
    let mut fds = files.each_ref().map(|file| PollFd {
        fd: file.as_ref().map_or(-1, File::as_raw_fd),
        events: POLLIN,
        revents: 0,
    });
    // SAFETY: `fds` is an array of that many `struct pollfd`, which outlives the call.
    unsafe { poll(fds.as_mut_ptr(), fds.len() as c_ulong, -1) };
    let ready = fds.iter().position(|fd| fd.revents != 0);
    ready.ok_or_else(io::Error::last_os_error)
}

/// Passes on a job's output, then its status. A daemon that keeps the pipes open delays neither.
fn relay(host: &Host, job: u32, mut child: Child) -> io::Result<()> {
    let exited = match pidfd_open(child.id() as c_int, 0) {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: `pidfd_open` returned a new descriptor, which nothing else owns.
        fd => unsafe { File::from_raw_fd(fd) },
    };
    let mut files = [
        child.stdout.take().map(OwnedFd::from).map(File::from),
        child.stderr.take().map(OwnedFd::from).map(File::from),
        Some(exited),
    ];
    let mut buffer = [0; 16384];
    while files.iter().any(Option::is_some) {
        let index = first_readable(&files)?;
        match ([STDOUT, STDERR, EXIT][index], &mut files[index]) {
            (EXIT, exited) => {
                *exited = None;
                let status = child.wait()?;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                host.send(EXIT, job, &[code.unwrap_or(255) as u8]);
            }
            (kind, pipe) => match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => *pipe = None,
                length => host.send(kind, job, &buffer[..length]),
            },
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let path = env::args_os().nth(1).expect("usage: agent PORT");
    let mut port = File::options().read(true).write(true).open(path)?;
    let host: &Host = Box::leak(Box::new(Host(Mutex::new(port.try_clone()?))));
    let mut groups = HashMap::new();
    let mut inputs = HashMap::new();

    host.send(READY, 0, &[]);
    loop {
        let (kind, job, payload) = receive(&mut port)?;
        match kind {
            START => match spawn(&payload) {
                Ok(mut child) => {
                    groups.insert(job, child.id() as c_int);
                    inputs.extend(child.stdin.take().map(|stdin| (job, feed(stdin))));
                    thread::spawn(move || relay(host, job, child).expect("the job is relayed"));
                }
                Err(error) => {
                    host.send(STDERR, job, format!("cannot start: {error}\n").as_bytes());
                    host.send(EXIT, job, &[126]);
                }
            },
            // As with a pipe, input for a job that has closed it is lost.
            INPUT => drop(inputs.get(&job).map(|input| input.send(payload))),
            CLOSE_INPUT => drop(inputs.remove(&job)),
            KILL => {
                if let (Some(&group), &[signal]) = (groups.get(&job), &payload[..]) {
                    kill(-group, signal.into());
                }
            }
            _ => return Err(io::Error::other(format!("unknown frame {kind}"))),
        }
    }
}
