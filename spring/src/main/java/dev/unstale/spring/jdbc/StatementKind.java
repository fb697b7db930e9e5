package dev.unstale.spring.jdbc;

import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a statement means for a transaction and for a load, judged by its first word. */
enum StatementKind {
  READ,
  /** Reads something that no stamp covers. */
  HIDDEN_READ,
  /** Changes a setting of the connection. */
  SETTING,
  BEGIN,
  /** Commits or rolls back the whole transaction. */
  END,
  /** Anything else, since it may write. */
  WRITE;

  private static final Pattern FIRST_WORD =
      Pattern.compile(
          "(?:[\\s(]++|/\\*(?!M?!).*?\\*/|(?:#|--\\s)[^\\n]*+)*+([a-zA-Z]++)", Pattern.DOTALL);

  static StatementKind of(String sql) {
    Matcher first = FIRST_WORD.matcher(sql);
    return switch (first.lookingAt() ? first.group(1).toLowerCase(Locale.ROOT) : "") {
      case "select", "with", "table", "values" -> READ;
      case "show", "explain", "describe", "desc", "do", "handler" -> HIDDEN_READ;
      case "set" -> sql.contains("(") ? HIDDEN_READ : SETTING;
      case "use", "savepoint", "release" -> SETTING;
      case "begin", "start" -> BEGIN;
      case "commit", "rollback" -> mentions(sql, "to|chain") ? SETTING : END;
      default -> WRITE;
    };
  }

  /** Whether the statement has one of these words, which are separated by bars. */
  static boolean mentions(String sql, String words) {
    return Pattern.compile("(?i)\\b(?:" + words + ")\\b").matcher(sql).find();
  }
}
