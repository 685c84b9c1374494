//! Reading a Java properties file, however it was saved.

use std::path::Path;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

/// A setting, and the line that it is on.
pub struct Property {
    pub line: usize,
    pub name: String,
    pub value: String,
}

pub fn read(path: &Path) -> Result<Vec<Property>, String> {
    let bytes =
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // A byte order mark overrules this guess. Java's own default is Latin-1.
    let guess: &Encoding = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, ..) = guess.decode(&bytes);
    let mut properties = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = line.map_err(|error| format!("{}: {error}", path.display()))?;
        let number = line.line_number();
        if let LineContent::KVPair(name, value) = line.consume_content() {
            // Its next line would be taken for a name, and shown as one.
            if value.matches("-----BEGIN").count() > value.matches("-----END").count() {
                return Err(format!(
                    "{}, line {number}: each line of PEM but the last must end in \\",
                    path.display()
                ));
            }
            properties.push(Property { line: number, name, value });
        }
    }
    Ok(properties)
}
