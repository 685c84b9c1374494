//! JAAS. An entry is a login module's class, a flag, options like `password="x"`, and a semicolon.
//! `sasl.jaas.config` has one entry, and a file has sections of them: `KafkaServer { ... };`.
//!
//! An error says what the text must be, and never quotes it.

use std::collections::BTreeMap;

use crate::Secret;

/// An entry's options, by name.
pub type JaasOptions = BTreeMap<String, Secret>;

const ENTRY: &str = "of the form LoginModule required name=\"value\" ...;";
const FILE: &str = "of the form KafkaServer { LoginModule required name=\"value\" ...; };";

/// Reads `sasl.jaas.config`.
pub fn options(mut rest: &str) -> Result<JaasOptions, &'static str> {
    let (module, options) = entry(&mut rest).filter(|_| skip(rest).is_empty()).ok_or(ENTRY)?;
    check(&module).map(|()| options)
}

/// Reads a file. Returns the options of its sections for brokers, by the listener that each is for,
/// in lower case. The name of the one for all listeners is empty.
pub fn servers(text: &str) -> Result<BTreeMap<String, JaasOptions>, String> {
    let (mut found, mut rest) = (BTreeMap::new(), text);
    while !skip(rest).is_empty() {
        section(&mut rest, &mut found).map_err(|form| {
            format!("{form} (near line {})", text[..text.len() - rest.len()].lines().count().max(1))
        })?;
    }
    Ok(found)
}

fn section(rest: &mut &str, found: &mut BTreeMap<String, JaasOptions>) -> Result<(), &'static str> {
    let name = word(rest).filter(|_| take(rest, '{')).ok_or(FILE)?;
    let listener = name.strip_suffix("KafkaServer").map(|name| name.trim_end_matches('.'));
    while !take(rest, '}') {
        let (module, options) = entry(rest).ok_or(FILE)?;
        let Some(listener) = listener else { continue };
        check(&module)?;
        // Java would substitute a system property. Taken literally, it is a password that anyone can guess.
        if options.values().any(|Secret(value)| value.contains("${")) {
            return Err("without ${...}");
        }
        found.entry(listener.to_lowercase()).or_default().extend(options);
    }
    take(rest, ';');
    Ok(())
}

fn check(module: &str) -> Result<(), &'static str> {
    let is_known = ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"]
        .iter()
        .any(|m| module.ends_with(m));
    is_known.then_some(()).ok_or("for PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule")
}

fn entry(rest: &mut &str) -> Option<(String, JaasOptions)> {
    let ((module, _flag), mut options) = (word(rest).zip(word(rest))?, JaasOptions::new());
    while !take(rest, ';') && !skip(rest).is_empty() {
        let name = word(rest).filter(|_| take(rest, '='))?;
        options.insert(name, Secret(word(rest)?));
    }
    Some((module, options))
}

/// What follows white space and comments.
fn skip(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let end = match text.get(..2) {
            Some("//") => text.find(['\n', '\r']),
            Some("/*") => text[2..].find("*/").map(|at| at + 4),
            _ => return text,
        };
        text = &text[end.unwrap_or(text.len())..];
    }
}

/// Takes `sign`, if that is next.
fn take(rest: &mut &str, sign: char) -> bool {
    skip(rest).strip_prefix(sign).map(|after| *rest = after).is_some()
}

/// Takes one, which may be in either kind of quotes.
fn word(rest: &mut &str) -> Option<String> {
    let text = skip(rest);
    let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let end =
            text.find(|c: char| c.is_whitespace() || "=;{}".contains(c)).unwrap_or(text.len());
        *rest = &text[end..];
        return (end > 0).then(|| text[..end].into());
    };
    let (mut chars, mut word) = (text[1..].chars(), String::new());
    loop {
        match chars.next()? {
            '\\' => word.push(chars.next()?),
            end if end == quote => break,
            other => word.push(other),
        }
    }
    *rest = chars.as_str();
    Some(word)
}
