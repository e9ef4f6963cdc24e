// SPDX-License-Identifier: GPL-2.0

//! The table of vendor codes.

use gdma::hw::status::{
    vendor_err_name,
    WcStatus::{self, *},
};

const TABLE: [(WcStatus, &str); 11] = [
    (LocLenErr, "005 102 10f"),
    (LocQpOpErr, "109 201 205 209 20a 20b 210 211 215 216 217"),
    (
        LocProtErr,
        "143 1c3 202 203 204 206 207 208 220 221 222 223 224 225 226 227",
    ),
    (LocAccessErr, "10b 183"),
    (RemInvReqErr, "003"),
    (RemAccessErr, "043 083 0c3 162"),
    (RemOpErr, "161 163"),
    (RnrRetryExcErr, "164"),
    (RetryExcErr, "1c6"),
    (FatalErr, "108 10a 10c 111 145 185 1c5 212 213 214 218"),
    (WrFlushErr, "1c7 fff"),
];

#[test]
fn every_code_has_its_status_and_unlisted_ones_are_general() {
    let mut expected = [GeneralErr; 0x1001];
    for (status, codes) in TABLE {
        for code in codes.split(' ') {
            expected[usize::from_str_radix(code, 16).unwrap()] = status;
        }
    }
    for (code, status) in (0..).zip(expected) {
        assert_eq!(WcStatus::from_vendor_err(code), status, "{code:#x}");
    }
}

#[test]
fn a_code_has_the_name_of_the_c_headers() {
    assert_eq!(vendor_err_name(0x164), "VENDOR_ERR_RX_RNR_NAK");
    assert_eq!(vendor_err_name(0x3ff), "an unknown vendor error");
}
