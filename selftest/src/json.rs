// SPDX-License-Identifier: GPL-2.0

//! JSON output.

use std::fmt::{self, Write};

#[derive(Clone)]
pub enum Json {
    Bool(bool),
    Number(u64),
    String(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

impl Json {
    pub fn array(items: impl IntoIterator<Item = impl Into<Json>>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub fn object(members: impl IntoIterator<Item = (impl Into<String>, impl Into<Json>)>) -> Self {
        let member = |(name, value): (_, _)| (Into::into(name), Into::into(value));
        Self::Object(members.into_iter().map(member).collect())
    }

    /// Writes an object with a line for each member, so that `diff` compares two files well.
    pub fn to_lines(&self) -> String {
        match self {
            Self::Object(members) if !members.is_empty() => {
                let line = |(name, value): &(String, Self)| {
                    let value = value.to_lines().replace('\n', "\n  ");
                    format!("  {}: {value}", Self::from(name.as_str()))
                };
                let lines: Vec<String> = members.iter().map(line).collect();
                format!("{{\n{}\n}}", lines.join(",\n"))
            }
            other => other.to_string(),
        }
    }
}

/// Writes the value on one line.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(value) => write!(f, "{value}"),
            Self::String(text) => {
                f.write_char('"')?;
                for character in text.chars() {
                    match character {
                        '"' | '\\' => write!(f, "\\{character}")?,
                        ..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
                        _ => f.write_char(character)?,
                    }
                }
                f.write_char('"')
            }
            Self::Array(items) => {
                let items: Vec<String> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Object(members) => {
                let member = |(name, value): &(String, Self)| {
                    format!("{}: {value}", Self::from(name.as_str()))
                };
                let members: Vec<String> = members.iter().map(member).collect();
                write!(f, "{{{}}}", members.join(", "))
            }
        }
    }
}

impl From<bool> for Json {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<u32> for Json {
    fn from(value: u32) -> Self {
        Self::Number(value.into())
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

#[cfg(test)]
mod tests {
    use super::Json;

    #[test]
    fn quotes_backslashes_and_control_characters_are_escaped() {
        let value = Json::object([("a\"", Json::object([("b", "\\\né")]))]);
        let lines = ["{", r#"  "a\"": {"#, r#"    "b": "\\\u000aé""#, "  }", "}"];
        assert_eq!(value.to_lines(), lines.join("\n"));
    }
}
