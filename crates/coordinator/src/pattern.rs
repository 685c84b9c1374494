//! Regular expressions from clients.

use regex::{Regex, RegexBuilder};

/// The most memory that a compiled expression may take.
const MAX_BYTES: usize = 1 << 20;

/// A regular expression in RE2's syntax, which must match all of a name. It takes linear time.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Compiles `text`. The error says what is wrong with it.
    pub fn new(text: &str) -> Result<Self, String> {
        let (text, build) =
            (translate(text), |text: &str| RegexBuilder::new(text).size_limit(MAX_BYTES).build());
        // It is compiled without the anchors first, because with them `a)(b` would be valid.
        let whole = build(&text).and_then(|_| build(&format!("^(?:{text})$")));
        whole.map(Self).map_err(|error| error.to_string())
    }

    /// Whether it matches `name` from end to end.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

/// Rewrites what RE2 and the `regex` crate read differently. In RE2, `\d`, `\s` and `\w` are ASCII,
/// `\Q…\E` quotes, classes do not nest or combine, and a brace that is no repetition is a brace.
fn translate(mut rest: &str) -> String {
    let (mut out, mut in_class) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let (taken, replacement) = match (first, rest[first.len_utf8()..].chars().next()) {
            ('\\', Some('Q')) => {
                let quoted = rest[2..].split("\\E").next().unwrap_or_default();
                (through("\\E"), Some(regex::escape(quoted)))
            }
            ('\\', Some(class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W'))) => {
                let names = [('d', "digit"), ('s', "space"), ('w', "word")];
                let name = names.iter().find(|(letter, _)| class.eq_ignore_ascii_case(letter));
                let not = if class.is_uppercase() { "^" } else { "" };
                (2, name.map(|(_, name)| format!("[[:{not}{name}:]]")))
            }
            ('\\', Some('p' | 'P' | 'x')) if rest[2..].starts_with('{') => (through("}"), None),
            ('\\', Some(escaped)) => (1 + escaped.len_utf8(), None),
            ('[', Some(':')) if in_class && rest.contains(":]") => (through(":]"), None),
            ('[' | '&' | '~', _) if in_class => (1, Some(format!("\\{first}"))),
            ('[', _) => {
                in_class = true;
                // A bracket that comes first does not end the class.
                (
                    ["[^]", "[]", "["]
                        .iter()
                        .find(|start| rest.starts_with(**start))
                        .map_or(1, |start| start.len()),
                    None,
                )
            }
            ('{', _) if !is_repetition(rest) => (1, Some("\\{".into())),
            _ => {
                in_class &= first != ']';
                (first.len_utf8(), None)
            }
        };
        out.push_str(replacement.as_deref().unwrap_or(&rest[..taken]));
        rest = &rest[taken..];
    }
    out
}

/// Whether `text` begins like `{2}`, `{2,}` or `{2,5}`.
fn is_repetition(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let after = text[1..].trim_start_matches(is_digit);
    let end = after.strip_prefix(',').map_or(after, |most| most.trim_start_matches(is_digit));
    after.len() + 1 < text.len() && end.starts_with('}')
}

#[test]
fn it_reads_as_re2_does() {
    for (pattern, matched, other) in [
        (r"orders-\w{3}", "orders-a_1", "orders-aé1"),
        (r"[\w.-]{1,249}", "a.b-c", "a b"),
        (r"\d{1,249}\D[^\s]", "12a-", "12a "),
        (r"\Qa.b\E.*\Q[", "a.bc[", "a-bc["),
        (r"a{,b{2}", "a{,bb", "a{,b"),
        (r"[a-z[][]&&x][[:upper:]]", "[&A", "]&A"),
        (r"\p{Greek}\x{41}\.", "αA.", "aA."),
    ] {
        let compiled = Pattern::new(pattern).unwrap();
        assert!(compiled.matches(matched) && !compiled.matches(other), "{pattern}");
    }
    assert!(["a)(b", "[a", "\\", "a{2,1}"].iter().all(|pattern| Pattern::new(pattern).is_err()));
}
