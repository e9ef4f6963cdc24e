// SPDX-License-Identifier: GPL-2.0

//! The table of vendor codes.

use gdma::wire::status::Failure::{self, *};

const TABLE: [(Failure, &str); 11] = [
    (LocalLength, "005 102 10f"),
    (
        LocalQpOperation,
        "109 201 205 209 20a 20b 210 211 215 216 217",
    ),
    (
        LocalProtection,
        "143 1c3 202 203 204 206 207 208 220 221 222 223 224 225 226 227",
    ),
    (LocalAccess, "10b 183"),
    (RemoteInvalidRequest, "003"),
    (RemoteAccess, "043 083 0c3 162"),
    (RemoteOperation, "161 163"),
    (RnrRetriesExceeded, "164"),
    (RetriesExceeded, "1c6"),
    (Fatal, "108 10a 10c 111 145 185 1c5 212 213 214 218"),
    (Flushed, "1c7 fff"),
];

#[test]
fn every_code_has_its_status_and_unlisted_ones_are_general() {
    let mut expected = [General; 0x1001];
    for (failure, codes) in TABLE {
        for code in codes.split(' ') {
            expected[usize::from_str_radix(code, 16).unwrap()] = failure;
        }
    }
    for (code, failure) in (0..).zip(expected) {
        assert_eq!(Failure::from_vendor_code(code), failure, "{code:#x}");
    }
}
