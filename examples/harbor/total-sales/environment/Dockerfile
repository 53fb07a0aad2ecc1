FROM base
WORKDIR /app
COPY sales.csv .
