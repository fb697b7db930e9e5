package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.dynatrace.hash4j.hashing.HashValue128;
import com.dynatrace.hash4j.hashing.Hashing;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.springframework.util.StringUtils;

/** Where in Redis a Bloom filter has an item's bits, as {@code docs/formats.md} describes it. */
record BloomLayout(String generation, long shards, long bits, int hashes, boolean isLower) {
  private static final Pattern FORM =
      Pattern.compile("1 ([0-9a-f]{16}) ([1-9]\\d{0,6}) ([1-9]\\d{0,6}) ([1-9]\\d?) (exact|lower)");
  private static final int HEADER_BITS = 8;

  /** A shard's key, and the item's bits in it. */
  record Place(String key, List<Long> bits) {}

  /** Null if the text is of another version, or empty because the filter is not ready. */
  static @Nullable BloomLayout parse(String text) {
    Matcher words = FORM.matcher(text);
    if (!words.matches()) {
      return null;
    }
    return new BloomLayout(
        words.group(1),
        Long.parseLong(words.group(2)),
        Long.parseLong(words.group(3)),
        Integer.parseInt(words.group(4)),
        words.group(5).equals("lower"));
  }

  Place place(String name, String filter, String item) {
    String text = StringUtils.trimTrailingCharacter(item, ' ');
    if (isLower) {
      text = text.toLowerCase(Locale.ROOT).replace('ς', 'σ');
    }
    HashValue128 hash = Hashing.xxh3_128().hashBytesTo128Bits(text.getBytes(UTF_8));
    long high = hash.getMostSignificantBits();
    long low = hash.getLeastSignificantBits();
    return new Place(
        name + ":bloom:" + filter + ":{" + generation + "." + scale(high, shards) + "}",
        IntStream.range(0, hashes)
            .mapToObj(i -> HEADER_BITS + scale(low + i * Long.rotateLeft(high, 32), bits))
            .toList());
  }

  private static long scale(long number, long range) {
    return ((number >>> 32) * range) >>> 32;
  }
}
