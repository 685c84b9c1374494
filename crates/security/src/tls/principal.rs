//! The user that a certificate stands for: its subject as Java writes it, or what rules make of that.

use std::sync::LazyLock;

use regex::Regex;
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};
use x509_cert::name::Name;

use crate::Lookup;

pub(super) const RULES: &str = "ssl.principal.mapping.rules";

/// The only attributes that RFC 2253 has names for.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// The first rule that matches decides. `None` is `DEFAULT`, which takes the subject as it is.
pub(super) struct Mapping(Vec<Option<MappingRule>>);

struct MappingRule {
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

impl Mapping {
    pub fn new(lookup: Lookup<'_>) -> Result<Self, String> {
        let Some(text) = lookup(RULES).filter(|text| !text.is_empty()) else {
            return Ok(Self(vec![None]));
        };
        let (mut rest, mut rules) = (text.as_str(), Vec::new());
        while !rest.is_empty() {
            let form =
                || format!("{RULES} must be a list of RULE:pattern/replacement/[L|U] and DEFAULT");
            rules.push(Self::take_rule(&mut rest).ok_or_else(form)?);
        }
        Ok(Self(rules))
    }

    fn take_rule(rest: &mut &str) -> Option<Option<MappingRule>> {
        static SYNTAX: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            let rule =
                r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)";
            [rule, r"\$([0-9])|\\(.)"].map(|syntax| Regex::new(syntax).expect("it is valid"))
        });
        let parts = SYNTAX[0].captures(rest)?;
        *rest = &rest[parts[0].len()..];
        let Some(pattern) = parts.get(1) else { return Some(None) };
        let pattern = Regex::new(&format!("^(?:{})$", pattern.as_str())).ok()?;
        // In Java, a group's number ends with its digits, and a backslash quotes.
        let replacement = SYNTAX[1].replace_all(&parts[2], |part: &regex::Captures<'_>| {
            part.get(1)
                .map_or_else(|| part[2].replace('$', "$$"), |n| format!("${{{}}}", n.as_str()))
        });
        let case = match &parts[3] {
            "L" => str::to_lowercase,
            "U" => str::to_uppercase,
            _ => str::to_owned,
        };
        Some(Some(MappingRule { pattern, replacement: replacement.into(), case }))
    }

    pub fn user(&self, certificate: &[u8]) -> Result<String, String> {
        let parsed = Certificate::from_der(certificate).map_err(|error| error.to_string())?;
        let subject = written(parsed.tbs_certificate().subject());
        self.map(&subject).ok_or_else(|| {
            format!("no rule in {RULES} matches the certificate's subject {subject:?}")
        })
    }

    fn map(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            None => Some(subject.into()),
            Some(MappingRule { pattern, replacement, case }) => {
                pattern.is_match(subject).then(|| case(&pattern.replace(subject, replacement)))
            }
        })
    }
}

fn written(name: &Name) -> String {
    let parts = name.iter_rdn().map(|part| Vec::from_iter(part.iter().map(attribute)).join("+"));
    Vec::from_iter(Vec::from_iter(parts).into_iter().rev()).join(",")
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> String {
    let (oid, bytes) = (oid.to_string(), value.value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(bytes.into()).ok()
        }
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let units = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    };
    let Some((keyword, text)) = keyword.zip(text) else {
        let hex = value.to_der().into_iter().flatten().map(|byte| format!("{byte:02x}"));
        return format!("{}=#{}", keyword.unwrap_or(&oid), String::from_iter(hex));
    };
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let escaped = text.char_indices().map(|(at, c)| match c {
        '\0' => r"\00".into(),
        _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => format!("\\{c}"),
        _ => c.to_string(),
    });
    format!("{keyword}={}", String::from_iter(escaped))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_written_as_java_writes_it() {
        let name: Name = r"CN=Ada\, B=1,emailAddress=a@b,O=Shop,C=DE".parse().unwrap();
        assert_eq!(written(&name), r"CN=Ada\, B\=1,1.2.840.113549.1.9.1=#1603614062,O=Shop,C=DE");
    }

    #[test]
    fn the_first_rule_that_fits_decides() {
        let mapping = |rules: &str| Mapping::new(&|_| Some(rules.into()));
        let rules = r"RULE:^CN=(.*?),OU=Services.*$/$1_svc/L, RULE:CN=([^,]*),O=(a\/b)/$1@$2/U";
        let map = |rules: &str, subject| mapping(rules).unwrap().map(subject);
        assert_eq!(map(rules, "CN=Ada,OU=Services,O=x").unwrap(), "ada_svc");
        assert_eq!(map(rules, "CN=Ada,O=a/b").unwrap(), "ADA@A/B");
        assert_eq!(map(rules, "CN=Ada,O=a/b,C=DE"), None);
        assert_eq!(map(&format!("{rules},DEFAULT"), "CN=Bo").unwrap(), "CN=Bo");
        assert!(["RULE:a/b", "RULE:(/b/", "default"].iter().all(|bad| mapping(bad).is_err()));
    }
}
