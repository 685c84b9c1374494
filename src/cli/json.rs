//! A record as a line of JSON, in both directions.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chiplog_client::NewRecord;
use chiplog_record::{RecordRef, Timestamp};
use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// Bytes that are not UTF-8 travel as `{"base64": "..."}`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Base64Bytes {
    base64: String,
}

struct OutputBytes<'a>(&'a [u8]);

impl Serialize for OutputBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Base64Bytes { base64: BASE64_STANDARD.encode(self.0) }.serialize(serializer),
        }
    }
}

#[derive(Serialize)]
pub struct JsonRecord<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    offset: u64,
    timestamp: Option<i64>,
    key: Option<OutputBytes<'a>>,
    value: Option<OutputBytes<'a>>,
    headers: Vec<(OutputBytes<'a>, Option<OutputBytes<'a>>)>,
}

impl<'a> JsonRecord<'a> {
    pub fn with_headers<'b: 'a>(
        self,
        headers: impl Iterator<Item = (&'b [u8], Option<&'b [u8]>)>,
    ) -> Self {
        let headers = headers.map(|(name, value)| (OutputBytes(name), value.map(OutputBytes)));
        Self { headers: headers.collect(), ..self }
    }

    pub fn new(record: RecordRef<'a>, place: Option<(&'a str, i32)>) -> Self {
        let (topic, partition) = place.unzip();
        let bare = Self {
            topic,
            partition,
            offset: record.offset.0,
            timestamp: record.timestamp.map(|time| time.0),
            key: record.key.map(OutputBytes),
            value: record.value.map(OutputBytes),
            headers: Vec::new(),
        };
        bare.with_headers(record.headers)
    }
}

/// A string stands for its text, and any other JSON for itself as it was written.
struct InputBytes(Bytes);

impl<'de> Deserialize<'de> for InputBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let bytes = match json.as_bytes() {
            [b'"', ..] => {
                serde_json::from_str::<String>(json).map_err(D::Error::custom)?.into_bytes()
            }
            [b'{', ..] if let Ok(Base64Bytes { base64 }) = serde_json::from_str(json) => {
                BASE64_STANDARD
                    .decode(base64)
                    .map_err(|error| D::Error::custom(format!("bad base64: {error}")))?
            }
            other => other.to_vec(),
        };
        Ok(Self(bytes.into()))
    }
}

/// A list of pairs, or an object. Either keeps its order and its repeated names.
#[derive(Default)]
struct JsonHeaders(Vec<(InputBytes, Option<InputBytes>)>);

impl<'de> Visitor<'de> for JsonHeaders {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("headers, as [[name, value], ...] or {name: value, ...}")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> Result<Self, A::Error> {
        while let Some(pair) = pairs.next_element()? {
            self.0.push(pair);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = entries.next_entry::<String, _>()? {
            self.0.push((InputBytes(name.into()), value));
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for JsonHeaders {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

/// A misspelt or missing field would otherwise turn silently into a tombstone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a value")]
struct JsonLine {
    key: Option<InputBytes>,
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<InputBytes>,
    headers: Option<JsonHeaders>,
    timestamp: Option<i64>,
    // So that what `consume --json` prints can be produced again.
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    /// Of any type, because it counts only with `--keep-partitions`.
    #[serde(default)]
    partition: serde_json::Value,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
}

pub fn parse(line: &[u8], keeps_partition: bool) -> Result<NewRecord, String> {
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(
            "expected a JSON object such as {\"key\": \"k\", \"value\": \"v\"}, all on one line"
                .into(),
        );
    }
    // The parser sees one line at a time, so the line number that it gives would mislead.
    let line: JsonLine =
        serde_json::from_slice(line).map_err(|error| error.to_string().replace(" line 1 ", " "))?;
    let bytes = |given: Option<InputBytes>| given.map(|InputBytes(bytes)| bytes);
    let headers = line
        .headers
        .unwrap_or_default()
        .0
        .into_iter()
        .map(|(InputBytes(name), value)| (name, bytes(value)));
    let partition = || {
        let named = line.partition.as_u64().and_then(|number| number.try_into().ok());
        named.ok_or("--keep-partitions needs a \"partition\" with a whole number in each line")
    };
    Ok(NewRecord {
        partition: keeps_partition.then(partition).transpose()?,
        timestamp: line.timestamp.map(Timestamp),
        key: bytes(line.key),
        value: bytes(line.value),
        headers: headers.collect(),
    })
}
