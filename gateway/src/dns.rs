//! Reads a DNS question and writes its answer. Pure. No question is ever passed on.

use policy::Host;
use std::net::Ipv4Addr;

const HEADER: usize = 12;
const MAX_NAME: usize = 255;
/// Types of record, each followed by the Internet class.
const IPV4: [u8; 4] = [0, 1, 0, 1];
const IPV6: [u8; 4] = [0, 28, 0, 1];
/// Response codes.
const FOUND: u8 = 0;
const MALFORMED: u8 = 1;
const NO_SUCH_NAME: u8 = 3;

/// The name, and the length of the question with its type and class.
fn question(message: &[u8]) -> Option<(String, usize)> {
    let (mut labels, mut at) = (Vec::new(), HEADER);
    while let length @ 1.. = usize::from(*message.get(at)?) {
        // A longer one is a pointer, which the only name in a message has no use for.
        let label = message
            .get(at + 1..at + 1 + length)
            .filter(|_| length < 64 && at < HEADER + MAX_NAME)?;
        labels.push(str::from_utf8(label).ok().filter(|label| !label.contains('.'))?);
        at += 1 + length;
    }
    message.get(at + 4).map(|_| (labels.join("."), at + 5))
}

/// `address_of` is told the name, and whether an address is what is asked for.
pub fn answer(
    message: &[u8],
    address_of: impl FnOnce(Host, bool) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    let &[id_high, id_low, flags, _, 0, count, ..] = message.first_chunk::<HEADER>()? else {
        return None;
    };
    // A response is never answered. This one says that it is a response, and that recursion is offered.
    let header = |code: u8, questions, answers| {
        vec![id_high, id_low, 0x80 | flags & 1, 0x80 | code, 0, questions, 0, answers, 0, 0, 0, 0]
    };
    let Some((name, end)) = question(message).filter(|_| flags & 0xf8 == 0 && count == 1) else {
        return (flags & 0x80 == 0).then(|| header(MALFORMED, 0, 0));
    };
    let (asked, kind) = (&message[HEADER..end], &message[end - 4..end]);
    let name = Host::parse(&name).filter(|host| matches!(host, Host::Name(_)));
    Some(match name.and_then(|name| address_of(name, kind == IPV4 || kind == IPV6)) {
        Some(address) if kind == IPV4 => {
            let (same_name, lifetime, length) = ([0xc0, HEADER as u8], [0, 0, 0, 1], [0, 4]);
            [&header(FOUND, 1, 1), asked, &same_name, kind, &lifetime, &length, &address.octets()]
                .concat()
        }
        Some(_) => [&header(FOUND, 1, 0), asked].concat(),
        None => [&header(NO_SUCH_NAME, 1, 0), asked].concat(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;

    const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x01A\x07example\0\0\x01\0\x01";

    fn ask(message: &[u8]) -> Option<Vec<u8>> {
        answer(message, |name, _| {
            (name.to_string() == "a.example").then_some([127, 7, 7, 7].into())
        })
    }

    #[test]
    fn a_granted_name_has_an_address_and_another_does_not_exist() {
        let record = b"\xc0\x0c\0\x01\0\x01\0\0\0\x01\0\x04\x7f\x07\x07\x07";
        let found = [&b"id\x81\x80\0\x01\0\x01\0\0\0\0"[..], &QUERY[HEADER..], record].concat();
        assert_eq!(ask(QUERY), Some(found.clone()));
        assert_eq!(ask(&found), None);
        let code = |name: &[u8]| ask(&[&QUERY[..HEADER], name, &IPV4].concat()).unwrap()[3] & 0xf;
        assert_eq!(code(b"\x01b\x07example\0"), NO_SUCH_NAME);
        assert_eq!([code(b"\x09a.example\0"), code(b"\xc0\x0c")], [MALFORMED; 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 20_000, ..Default::default()
        })]

        #[test]
        fn any_message_gets_a_short_answer_or_none_and_an_address_only_for_the_granted_name(
            damage in vec(any::<(prop::sample::Index, u8)>(), 0..4), tail in vec(any::<u8>(), 0..400), cut in 0..60usize,
        ) {
            let mut message = QUERY.to_vec();
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut message) = *byte);
            message.truncate(cut);
            message.extend(tail);
            if let Some(answer) = ask(&message) {
                prop_assert!(answer.len() < 512 && answer[..2] == message[..2]);
                prop_assert!(answer[7] == 0 || message[HEADER..QUERY.len()].eq_ignore_ascii_case(&QUERY[HEADER..]));
            }
        }
    }
}
