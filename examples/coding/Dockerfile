FROM coding
RUN pip install pytest
RUN git config --system user.name agent && git config --system user.email agent@example.com
WORKDIR /app
