// SPDX-License-Identifier: GPL-2.0

//! Writes the file. The program runs as root, perhaps in a folder that others can write, so it
//! opens no file that exists.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;

use crate::error::{Error, Result};

pub enum Output {
    Stdout,
    File(PathBuf),
}

/// Creates a new file beside `path`.
fn create_temporary(path: &Path) -> io::Result<(File, PathBuf)> {
    // A rename would replace even /dev/null, or the link /dev/stdout.
    if path.file_name().is_none() || fs::symlink_metadata(path).is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{}.tmp", process::id()));
    Ok((File::create_new(&name)?, name.into()))
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let (mut file, temporary) = create_temporary(path)?;
    writeln!(file, "{text}")
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::Failed(format!("cannot write {}: {error}", path.display()))
}

impl Output {
    /// Fails if the file could not be written. It leaves nothing, in case the run is interrupted.
    pub fn new(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self::Stdout);
        }
        create_temporary(path)
            .and_then(|(_, temporary)| fs::remove_file(temporary))
            .map_err(|error| cannot_write(path, &error))?;
        Ok(Self::File(path.into()))
    }

    /// Where the lines for the user go.
    pub fn log(&self) -> Box<dyn Write> {
        match self {
            Self::Stdout => Box::new(io::stderr()),
            Self::File(_) => Box::new(io::stdout()),
        }
    }

    pub fn write(&self, text: &str) -> Result {
        match self {
            Self::Stdout => writeln!(io::stdout(), "{text}")
                .map_err(|error| cannot_write(Path::new("standard output"), &error)),
            Self::File(path) => replace(path, text).map_err(|error| cannot_write(path, &error)),
        }
    }
}
