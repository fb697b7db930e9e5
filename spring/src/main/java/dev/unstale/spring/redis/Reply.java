package dev.unstale.spring.redis;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.unstale.spring.reads.Stamp;
import java.util.ArrayList;
import java.util.List;

/** What a script returned. */
record Reply(List<byte[]> items) {
  /** One character for each byte, so that nothing is lost. */
  String raw(int index) {
    return new String(items.get(index), ISO_8859_1);
  }

  String text(int index) {
    return new String(items.get(index), UTF_8);
  }

  long number(int index) {
    return Long.parseLong(raw(index));
  }

  /** The pairs of a key and a token, from this index on. */
  List<Stamp> stamps(int from) {
    List<Stamp> stamps = new ArrayList<>();
    for (int i = from; i < items.size(); i += 2) {
      stamps.add(new Stamp(raw(i), raw(i + 1)));
    }
    return stamps;
  }
}
