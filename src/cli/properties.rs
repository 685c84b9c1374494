//! Reading a Java properties file.

use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

/// A setting, and the line on which it begins.
pub struct Property {
    pub line: usize,
    pub name: String,
    pub value: String,
}

/// The file is UTF-8, or UTF-16 with a byte order mark. Bytes that do not decode are allowed only
/// in comments.
pub fn read(path: &Path) -> Result<Vec<Property>, String> {
    let file = path.display();
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {file}: {error}"))?;
    let (text, ..) = UTF_8.decode(&bytes);
    let mut properties = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = line.map_err(|error| format!("{file}: {error}"))?;
        let number = line.line_number();
        if let LineContent::KVPair(name, value) = line.consume_content() {
            check(&name, &value).map_err(|reason| format!("{file}, line {number}: {reason}"))?;
            properties.push(Property { line: number, name, value });
        }
    }
    Ok(properties)
}

/// The reason never quotes the setting, which may be a password.
fn check(name: &str, value: &str) -> Result<(), &'static str> {
    if name.contains('\0') {
        // A client ignores names that it does not know, so it would ignore the whole file.
        Err("the name of this setting has NUL bytes, as in UTF-16 without a byte order mark; \
             save the file as UTF-8")
    } else if [name, value].iter().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
        Err("this setting has a character that is not valid UTF-8; save the file as UTF-8, or \
             write the character as an escape such as \\u00e9")
    } else if value.matches("-----BEGIN").count() > value.matches("-----END").count() {
        // The next line of the key would be taken for a name, and be printed in an error.
        Err("each line of PEM but the last must end in \\")
    } else {
        Ok(())
    }
}
