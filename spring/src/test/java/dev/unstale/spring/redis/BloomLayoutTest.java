package dev.unstale.spring.redis;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class BloomLayoutTest {
  @Test
  void theDocumentedVectorsHold() throws IOException {
    List<String> rows =
        Files.readAllLines(Path.of("../docs/formats.md")).stream()
            .filter(it -> it.startsWith("| `1 "))
            .toList();
    assertTrue(rows.size() >= 4);
    for (String row : rows) {
      String[] cells = row.split("`");
      BloomLayout.Place place =
          BloomLayout.parse(cells[1]).place("unstale", "f", cells[3].replace("\"", ""));
      assertEquals(cells[7], place.key());
      assertEquals(
          cells[9], place.bits().stream().map(String::valueOf).collect(Collectors.joining(" ")));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "2 00000000000000ab 1 8 1 exact", "1 00000000000000ab 0 8 1 exact"})
  void anotherLayoutIsNotUsed(String text) {
    assertNull(BloomLayout.parse(text));
  }
}
