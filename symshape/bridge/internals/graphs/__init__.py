"""Makes fx graphs and their code, quickly and in little memory."""
