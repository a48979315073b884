SET NAMES utf8mb4;
CREATE USER app@localhost IDENTIFIED BY 'p@ss/w0rd-my';
CREATE DATABASE `-odd/na'me =ü` CHARACTER SET latin1;
CREATE TABLE `-odd/na'me =ü`.`größe` AS SELECT 'é' AS note;
CREATE DATABASE shop;
GRANT ALL ON shop.* TO app@localhost;
USE shop;
CREATE TABLE orders (id INT PRIMARY KEY, note TEXT) SELECT seq AS id, MD5(seq) AS note FROM seq_1_to_5000;
CREATE TABLE `odd ``(table` (note TEXT, data BLOB, hidden INT INVISIBLE, size INT AS (LENGTH(note)));
INSERT INTO `odd ``(table` (note, data) VALUES ('a),(b\';\n', 0x00270a), ('\\', NULL);
CREATE DEFINER = app@localhost VIEW recent AS SELECT * FROM orders;
CREATE VIEW other_database AS SELECT * FROM `-odd/na'me =ü`.`größe`;
CREATE DEFINER = app@localhost TRIGGER fill BEFORE INSERT ON orders FOR EACH ROW SET NEW.note = 'new';
CREATE EVENT purge_orders ON SCHEDULE EVERY 1 SECOND DO DELETE FROM orders;
DELIMITER //
CREATE DEFINER = app@localhost PROCEDURE add_order() BEGIN
INSERT INTO `orders` VALUES (0, 'from the procedure');
END //
