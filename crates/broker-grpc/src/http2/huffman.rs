//! The Huffman code of header fields, from RFC 7541.

/// The code is canonical, so it follows from the symbols of each length, in their order. The last would be the end marker.
const SYMBOLS: [(u32, &[u8]); 21] = [
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\0$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
    (19, b"\\\xC3\xD0"),
    (20, b"\x80\x82\x83\xA2\xB8\xC2\xE0\xE2"),
    (21, b"\x99\xA1\xA7\xAC\xB0\xB1\xB3\xD1\xD8\xD9\xE3\xE5\xE6"),
    (22, b"\x81\x84\x85\x86\x88\x92\x9A\x9C\xA0\xA3\xA4\xA9\xAA\xAD\xB2\xB5\xB9\xBA\xBB\xBD\xBE\xC4\xC6\xE4\xE8\xE9"),
    (23, b"\x01\x87\x89\x8A\x8B\x8C\x8D\x8F\x93\x95\x96\x97\x98\x9B\x9D\x9E\xA5\xA6\xA8\xAE\xAF\xB4\xB6\xB7\xBC\xBF\xC5\xE7\xEF"),
    (24, b"\x09\x8E\x90\x91\x94\x9F\xAB\xCE\xD7\xE1\xEC\xED"),
    (25, b"\xC7\xCF\xEA\xEB"),
    (26, b"\xC0\xC1\xC8\xC9\xCA\xCD\xD2\xD5\xDA\xDB\xEE\xF0\xF2\xF3\xFF"),
    (27, b"\xCB\xCC\xD3\xD4\xD6\xDD\xDE\xDF\xF1\xF4\xF5\xF6\xF7\xF8\xFA\xFB\xFC\xFD\xFE"),
    (28, b"\x02\x03\x04\x05\x06\x07\x08\x0B\x0C\x0E\x0F\x10\x11\x12\x13\x14\x15\x17\x18\x19\x1A\x1B\x1C\x1D\x1E\x1F\x7F\xDC\xF9"),
    (30, b"\x0A\x0D\x16"),
];

/// Appends the text to `out`. `None` if it is malformed.
pub(super) fn decode(coded: &[u8], out: &mut Vec<u8>) -> Option<()> {
    // The first `count` bits are still to be read.
    let (mut bytes, mut bits, mut count) = (coded.iter(), 0u64, 0);
    loop {
        while count <= 56
            && let Some(&byte) = bytes.next()
        {
            bits |= u64::from(byte) << (56 - count);
            count += 8;
        }
        // No symbol this short is all ones, which is how the last byte is filled.
        if count < 8 && bits.leading_ones() == count {
            return Some(());
        }
        let (length, symbol) = first_symbol(bits).filter(|(length, _)| *length <= count)?;
        out.push(symbol);
        (bits, count) = (bits << length, count - length);
    }
}

/// With the length of its code.
fn first_symbol(mut bits: u64) -> Option<(u32, u8)> {
    SYMBOLS.into_iter().find_map(|(length, symbols)| {
        let found = symbols.get((bits >> (64 - length)) as usize).map(|symbol| (length, *symbol));
        bits = bits.wrapping_sub((symbols.len() as u64) << (64 - length));
        found
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        decode(coded, &mut text).map(|()| text)
    }

    #[test]
    fn every_byte_has_one_code_and_only_the_end_marker_is_left_over() {
        let mut all: Vec<u8> = SYMBOLS.iter().flat_map(|(_, symbols)| symbols.iter().copied()).collect();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..=255));
        let taken: usize = SYMBOLS.iter().map(|(length, symbols)| symbols.len() << (30 - length)).sum();
        assert_eq!(taken, (1 << 30) - 1);
    }

    #[test]
    fn the_last_byte_is_filled_with_fewer_than_eight_ones() {
        assert_eq!([&[][..], &[0b0001_1111]].map(decoded), [Some(vec![]), Some(b"a".into())]);
        assert_eq!([&[0b0001_1110][..], &[0b0001_1111, 0xFF], &[0xFF; 4]].map(decoded), [None, None, None]);
    }
}
