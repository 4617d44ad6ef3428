//! The common abbreviations of time zones, with the meanings that PostgreSQL gives them by default.

/// The minutes east of UTC that an abbreviation in capitals stands for.
pub(super) fn minutes_east(abbreviation: &str) -> Option<i32> {
    Some(match abbreviation {
        "HST" => -600,
        "AKST" => -540,
        "PST" | "AKDT" => -480,
        "MST" | "PDT" => -420,
        "CST" | "MDT" => -360,
        "EST" | "CDT" | "COT" | "PET" | "ACT" => -300,
        "AST" | "EDT" | "BOT" | "AMT" => -240,
        "NST" | "NFT" => -210,
        "ADT" | "BRT" | "CLST" | "UYT" => -180,
        "NDT" => -150,
        "BRST" => -120,
        "AZOT" => -60,
        "UTC" | "UT" | "UCT" | "GMT" | "Z" | "ZULU" | "WET" | "AZOST" => 0,
        "CET" | "MET" | "MEZ" | "BST" | "WAT" | "WETDST" => 60,
        "CEST" | "MEST" | "MESZ" | "EET" | "IST" | "SAST" | "CETDST" | "METDST" => 120,
        "EEST" | "EAT" | "IDT" | "FET" | "EETDST" => 180,
        "IRT" => 210,
        "MSD" | "MUT" => 240,
        "AFT" => 270,
        "PKT" | "UZT" => 300,
        "NPT" => 345,
        "BDT" | "BTT" => 360,
        "MMT" => 390,
        "ICT" => 420,
        "HKT" | "AWST" | "MYT" | "PHT" | "CCT" => 480,
        "JST" | "KST" => 540,
        "ACST" => 570,
        "AEST" => 600,
        "ACDT" | "LHST" => 630,
        "AEDT" => 660,
        "NZST" | "NZT" | "FJT" => 720,
        "NZDT" => 780,
        _ => return None,
    })
}

/// The zone of an abbreviation whose offset has changed over the years.
pub(super) fn zone_of(abbreviation: &str) -> Option<chrono_tz::Tz> {
    Some(match abbreviation {
        "ART" => chrono_tz::America::Argentina::Buenos_Aires,
        "CLT" => chrono_tz::America::Santiago,
        "SGT" => chrono_tz::Asia::Singapore,
        "VET" => chrono_tz::America::Caracas,
        _ => return None,
    })
}
