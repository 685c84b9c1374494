//! `sasl.jaas.config`: a login module's class, a flag, options like `password="x"`, and a semicolon.

use std::collections::BTreeMap;

use crate::Secret;

/// The options. It fails with what the value must be, and never quotes it.
pub fn options(mut rest: &str) -> Result<BTreeMap<String, Secret>, &'static str> {
    const FORM: &str = "of the form LoginModule required name=\"value\" ...;";
    let (module, _flag) = word(&mut rest).zip(word(&mut rest)).ok_or(FORM)?;
    if !["PlainLoginModule", "ScramLoginModule"].iter().any(|known| module.ends_with(known)) {
        return Err("for PlainLoginModule or ScramLoginModule");
    }
    let mut options = BTreeMap::new();
    while !["", ";"].contains(&rest.trim()) {
        let name = word(&mut rest).ok_or(FORM)?;
        rest = rest.trim_start().strip_prefix('=').ok_or(FORM)?;
        options.insert(name, Secret(word(&mut rest).ok_or(FORM)?));
    }
    Ok(options)
}

/// Takes one, which may be in either kind of quotes.
fn word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let end = text.find(|c: char| c.is_whitespace() || "=;".contains(c)).unwrap_or(text.len());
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
