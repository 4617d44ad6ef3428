//! Hashes, encodings, and the single bytes and bits of a `BYTEA`.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use crate::error::{Code, Error, Result, abbreviate};
use crate::expr::function::Table;
use crate::types::Type::{Bytea, Int4, Int8, Text};
use crate::types::bytea;

const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
/// The bytes that make a line of 76 characters in base64.
const BASE64_LINE_BYTES: usize = 57;
const BASE64_SPACES: [char; 4] = [' ', '\t', '\n', '\r'];

pub(crate) fn register(table: &mut Table) {
    // DataFusion computes the hashes.
    table.declare("md5", &[Text], Text);
    table.declare("md5", &[Bytea], Text);
    table.declare("sha224, sha256, sha384, sha512", &[Bytea], Bytea);
    table.declare("sha224, sha256, sha384, sha512", &[Text], Bytea).extension();

    table.add("encode", &[Bytea, Text], Text, |args| args.map2(encode));
    table.add("encode", &[Text; 2], Text, |args| args.map2(|text, to| encode(str::as_bytes(text), to))).extension();
    table.add("decode", &[Text, Text], Bytea, |args| args.map2(decode));
    table.add("convert_to", &[Text, Text], Bytea, |args| {
        args.map2(|text: &str, encoding: &str| require_utf8(encoding).map(|()| text.as_bytes().to_vec()))
    });
    table.add("convert_from", &[Bytea, Text], Text, |args| {
        args.map2(|bytes: &[u8], encoding: &str| require_utf8(encoding).and_then(|()| as_text(bytes)))
    });

    table.add("bit_count", &[Bytea], Int8, |args| {
        args.map1(|bytes: &[u8]| Ok(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>()))
    });
    table.add("get_byte", &[Bytea, Int4], Int4, |args| {
        args.map2(|bytes: &[u8], index: i64| within(index, bytes.len()).map(|index| i64::from(bytes[index])))
    });
    table.add("get_bit", &[Bytea, Int8], Int4, |args| args.map2(get_bit));
    table.add("set_byte", &[Bytea, Int4, Int4], Bytea, |args| args.map3(set_byte));
    table.add("set_bit", &[Bytea, Int8, Int4], Bytea, |args| args.map3(set_bit));
}

fn unknown_format(format: &str) -> Error {
    let message = format!("unrecognized encoding: \"{}\"", abbreviate(format));
    Code::InvalidParameter.error(message).with_hint("Use hex, base64 or escape.")
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut text = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => bytea::write_hex(bytes, &mut text),
        "escape" => bytea::write_escaped(bytes, &mut text),
        "base64" => {
            for line in bytes.chunks(BASE64_LINE_BYTES) {
                BASE64.encode_string(line, &mut text);
                text.extend((line.len() == BASE64_LINE_BYTES).then_some('\n'));
            }
        }
        // This is DataFusion's name for base64 on one line.
        "base64pad" => BASE64.encode_string(bytes, &mut text),
        _ => return Err(unknown_format(format)),
    }
    Ok(text)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let (bytes, code) = match format.to_ascii_lowercase().as_str() {
        "hex" => (bytea::parse_hex(text), Code::InvalidParameter),
        "escape" => (bytea::parse_escaped(text), Code::InvalidText),
        "base64" | "base64pad" => (BASE64.decode(text.replace(BASE64_SPACES, "")).ok(), Code::InvalidParameter),
        _ => return Err(unknown_format(format)),
    };
    bytes.ok_or_else(|| code.error(format!("invalid {format} data: \"{}\"", abbreviate(text))))
}

fn require_utf8(encoding: &str) -> Result<()> {
    let is_utf8 = matches!(encoding.replace(['-', '_'], "").to_ascii_lowercase().as_str(), "utf8" | "unicode");
    let message = || format!("the encoding \"{}\" is not supported, only UTF8", abbreviate(encoding));
    if is_utf8 { Ok(()) } else { Err(Code::Unsupported.error(message())) }
}

fn as_text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| Code::NotInEncoding.error("invalid byte sequence for encoding \"UTF8\""))
}

fn within(index: i64, length: usize) -> Result<usize> {
    let outside = || Code::ArraySubscript.error(format!("index {index} out of valid range, 0..{}", length as i64 - 1));
    usize::try_from(index).ok().filter(|&index| index < length).ok_or_else(outside)
}

fn get_bit(bytes: &[u8], index: i64) -> Result<i64> {
    within(index, bytes.len() * 8).map(|index| i64::from((bytes[index / 8] >> (index % 8)) & 1))
}

fn set_byte(bytes: &[u8], index: i64, value: i64) -> Result<Vec<u8>> {
    let (index, mut bytes) = (within(index, bytes.len())?, bytes.to_vec());
    bytes[index] = value as u8;
    Ok(bytes)
}

fn set_bit(bytes: &[u8], index: i64, value: i64) -> Result<Vec<u8>> {
    let (index, mut bytes) = (within(index, bytes.len() * 8)?, bytes.to_vec());
    match value {
        0 => bytes[index / 8] &= !(1 << (index % 8)),
        1 => bytes[index / 8] |= 1 << (index % 8),
        _ => return Err(Code::InvalidParameter.error("new bit must be 0 or 1")),
    }
    Ok(bytes)
}
