//! Frames. The models are `serde_json` for one header encoding, and the layout spelled out for the other.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use sprocket_protocol::frame::{Encoding, Envelope, FieldWriter, FrameError, Header, Language, take_frame};
use sprocket_protocol::{Content, DecodeError, Status};

use crate::inputs::{ascii_json, bytes, cases, damage, text};

#[derive(Clone, Debug, PartialEq)]
struct Frame {
    encoding: Encoding,
    code: i32,
    version: i32,
    opaque: i32,
    flag: i32,
    remark: String,
    fields: BTreeMap<String, String>,
    body: Vec<u8>,
}

prop_compose! {
    fn frame()(
        encoding in select(&[Encoding::Json, Encoding::Binary][..]),
        (code, version, opaque, flag) in (0..32_768, 0..32_768, any::<i32>(), 0..3),
        remark in text(),
        fields in btree_map(text(), prop_oneof![text(), any::<i64>().prop_map(|number| number.to_string())], 0..6),
        body in bytes(40),
    ) -> Frame {
        Frame { encoding, code, version, opaque, flag, remark, fields, body }
    }
}

impl Content<'_> for Frame {
    fn read(header: &Header, body: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self {
            encoding: header.encoding,
            code: header.code,
            version: header.version,
            opaque: header.opaque,
            flag: i32::from(header.is_response()) | i32::from(header.is_one_way()) << 1,
            remark: header.remark().to_owned(),
            fields: header.fields().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            body: body.to_vec(),
        })
    }

    fn write_fields(&self, out: &mut FieldWriter<'_>) {
        self.fields.iter().for_each(|(name, value)| out.text(name, value));
    }

    fn write_body(&self, out: &mut Vec<u8>) {
        out.extend(&self.body);
    }
}

impl Frame {
    fn write(&self, out: &mut Vec<u8>) {
        let mut envelope = match self.flag {
            0 => Envelope::request(0, 0),
            1 => Envelope::response_to(&Header::default()),
            _ => Envelope::one_way(0, 0),
        };
        (envelope.encoding, envelope.opaque, envelope.version) = (self.encoding, self.opaque, self.version);
        envelope.with_status(Status(self.code), &self.remark).write(self, out);
    }

    fn written(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    fn json_header(&self, language: &str) -> Value {
        let Self { code, version, opaque, flag, remark, fields, .. } = self;
        let mut header = json!({"code": code, "extFields": fields, "flag": flag, "opaque": opaque, "version": version});
        header["language"] = language.into();
        if !remark.is_empty() {
            header["remark"] = remark.as_str().into();
        }
        header
    }

    fn binary_header(&self, language: u8) -> Vec<u8> {
        let long = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let field = |(name, value): (&String, &String)| [&long(name.as_bytes())[2..], &long(value.as_bytes())].concat();
        [
            &self.code.to_be_bytes()[2..],
            &[language],
            &self.version.to_be_bytes()[2..],
            &self.opaque.to_be_bytes(),
            &self.flag.to_be_bytes(),
            &long(self.remark.as_bytes()),
            &long(&self.fields.iter().flat_map(field).collect::<Vec<_>>()),
        ]
        .concat()
    }
}

fn framed(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let length = (4 + header.len() + body.len()) as u32;
    [&length.to_be_bytes()[..], &[encoding], &(header.len() as u32).to_be_bytes()[1..], header, body].concat()
}

/// Reads what must be one whole frame, or an error.
fn read(mut input: &[u8]) -> Result<(Frame, Language), FrameError> {
    let mut header = Header::default();
    let body = take_frame(&mut input, &mut header)?.expect("the frame is complete");
    assert!(input.is_empty());
    Ok((Frame::read(&header, body).unwrap(), header.language))
}

fn read_json(header: &str, body: &[u8]) -> Result<(Frame, Language), FrameError> {
    read(&framed(0, header.as_bytes(), body))
}

fn json_frame() -> impl Strategy<Value = Frame> {
    (frame(), any::<i32>()).prop_map(|(frame, code)| Frame { encoding: Encoding::Json, code, ..frame })
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_frame_reads_back_as_it_was_written(frame in frame()) {
        prop_assert_eq!(read(&frame.written()), Ok((frame, Language::Rust)));
    }

    #[test]
    fn our_json_header_is_standard_json_with_strings_for_fields(frame in json_frame()) {
        let written = frame.written();
        let header = &written[8..written.len() - frame.body.len()];
        prop_assert_eq!(serde_json::from_slice::<Value>(header)?, frame.json_header("RUST"));
        prop_assert_eq!(&written, &framed(0, header, &frame.body));
    }

    #[test]
    fn the_binary_header_has_apaches_layout(
        frame in frame(),
        (ordinal, language) in select(&[(0, Language::Java), (9, Language::Go), (200, Language::Other)][..]),
    ) {
        let frame = Frame { encoding: Encoding::Binary, ..frame };
        prop_assert_eq!(frame.written(), framed(1, &frame.binary_header(12), &frame.body));
        prop_assert_eq!(read(&framed(1, &frame.binary_header(ordinal), &frame.body)), Ok((frame, language)));
    }

    #[test]
    fn a_java_header_is_read(frame in json_frame()) {
        let mut header = frame.json_header("JAVA");
        header["serializeTypeCurrentRPC"] = "JSON".into();
        if frame.fields.is_empty() {
            header.as_object_mut().unwrap().remove("extFields");
        }
        prop_assert_eq!(read_json(&header.to_string(), &frame.body), Ok((frame, Language::Java)));
    }

    #[test]
    fn a_go_header_is_read(frame in json_frame()) {
        let Frame { code, version, opaque, flag, .. } = frame;
        let (remark, fields) = (json!(frame.remark), json!(Some(&frame.fields).filter(|fields| !fields.is_empty())));
        let numbers = format!(r#""code":{code},"language":"GO","version":{version},"opaque":{opaque},"flag":{flag}"#);
        let header = format!(r#"{{{numbers},"remark":{remark},"extFields":{fields}}}"#);
        let header = header.replace('<', "\\u003c").replace('&', "\\u0026");
        prop_assert_eq!(read_json(&header, &frame.body), Ok((frame, Language::Go)));
    }

    #[test]
    fn a_cpp_header_with_bare_numbers_is_read(frame in json_frame(), is_indented in any::<bool>()) {
        let mut header = frame.json_header("CPP");
        for (name, value) in &frame.fields {
            if let Some(number) = value.parse::<i64>().ok().filter(|number| number.to_string() == *value) {
                header["extFields"][name] = number.into();
            }
        }
        let header = ascii_json(&if is_indented { format!("{header:#}\n") } else { format!("{header}\n") });
        prop_assert_eq!(read_json(&header, &frame.body), Ok((frame, Language::Cpp)));
    }

    #[test]
    fn a_stream_reads_the_same_however_it_is_split(frames in vec(frame(), 1..4), sizes in vec(1..200_usize, 1..6)) {
        let mut stream = Vec::new();
        frames.iter().for_each(|frame| frame.write(&mut stream));
        for sizes in [sizes, vec![1]] {
            let (mut header, mut found, mut taken, mut arrived) = (Header::default(), Vec::new(), 0, 0);
            for size in sizes.into_iter().cycle() {
                arrived = stream.len().min(arrived + size);
                let mut input = &stream[taken..arrived];
                while let Some(body) = take_frame(&mut input, &mut header)? {
                    found.push(Frame::read(&header, body)?);
                }
                taken = arrived - input.len();
                if arrived == stream.len() {
                    break;
                }
            }
            prop_assert_eq!((&found, taken), (&frames, stream.len()));
        }
    }
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn any_bytes_are_one_frame_or_left_untaken(frame in frame(), damage in damage(), noise in bytes(40)) {
        let (json, binary) = (ascii_json(&frame.json_header("CPP").to_string()), frame.binary_header(0));
        let headers =
            [(0, damage.apply(json.into())), (1, damage.apply(binary)), (0, noise.clone()), (1, noise.clone())];
        let streams = headers.map(|(encoding, header)| framed(encoding, &header, b""));
        for stream in streams.into_iter().chain([damage.apply(frame.written()), noise]) {
            let (mut input, mut header) = (&stream[..], Header::default());
            let expected = match take_frame(&mut input, &mut header) {
                Ok(Some(body)) => {
                    Frame::read(&header, body)?;
                    4 + u32::from_be_bytes(stream[..4].try_into()?) as usize
                }
                _ => 0,
            };
            prop_assert_eq!(stream.len() - input.len(), expected);
        }
    }
}

#[test]
fn a_frame_over_16_mib_is_refused_on_its_first_four_bytes() {
    let take =
        |length: u32| take_frame(&mut &length.to_be_bytes()[..], &mut Header::default()).map(|body| body.is_some());
    assert_eq!(take((16 << 20) - 4), Ok(false));
    assert_eq!(take((16 << 20) - 3), Err(FrameError::TooLarge((16 << 20) - 3)));
}

#[test]
fn a_number_is_read_up_to_32_bits_however_it_is_written() {
    let opaque = |text: &str| read_json(&format!(r#"{{"opaque":{text}}}"#), b"").ok().map(|(frame, _)| frame.opaque);
    let read = ["0", "2147483647", "-2147483648", " 7 ", "\"7\"", "000000000007"].map(opaque);
    assert_eq!(read, [0, i32::MAX, i32::MIN, 7, 7, 7].map(Some));
    assert_eq!(["2147483648", "9999999999", "4294967297", "", "7x", "1.5"].map(opaque), [None; 6]);
}

#[test]
fn fields_named_by_one_letter_are_read_whatever_their_values() {
    let header =
        r#"{"extFields":{"a":"1","b":"12","c":"","d":3,"e":null,"f": "4","g":"\"","h":"x\u0001y\u0002","i":"5"}}"#;
    let fields = read_json(header, b"").unwrap().0.fields;
    let listed: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(listed, ["a=1", "b=12", "c=", "d=3", "f=4", "g=\"", "h=x\u{1}y\u{2}", "i=5"]);
}

#[test]
fn a_header_holds_at_most_256_fields() {
    let header = |count| {
        let fields: BTreeMap<_, _> = (0..count).map(|name: u32| (name.to_string(), "v")).collect();
        json!({"extFields": fields}).to_string()
    };
    assert_eq!(read_json(&header(256), b"").unwrap().0.fields.len(), 256);
    assert_eq!(read_json(&header(257), b""), Err(FrameError::TooManyFields));
}
