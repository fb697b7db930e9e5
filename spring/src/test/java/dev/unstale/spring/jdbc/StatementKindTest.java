package dev.unstale.spring.jdbc;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class StatementKindTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      value = {
        "/* update */ ((Select 1) union (select 2)) | READ",
        "'-- delete\n# drop\nWITH a AS (SELECT 1) SELECT * FROM a' | READ",
        "/* select */ update t set v = 1 | WRITE",
        "/*!50000 delete from t where id in */ (select 1) | WRITE",
        "{call refresh(?)} | WRITE",
        "'' | WRITE",
        "SET @v = (SELECT v FROM t) | HIDDEN_READ",
        "set transaction read only | SETTING",
        "rollback to savepoint a | SETTING",
        "rollback | END",
        "start transaction | BEGIN"
      })
  void isJudgedByItsFirstWord(String sql, StatementKind kind) {
    assertEquals(kind, StatementKind.of(sql));
  }

  @Test
  void manyCommentsNeedNoStack() {
    assertEquals(StatementKind.READ, StatementKind.of("/* a */ ".repeat(100_000) + "select 1"));
  }
}
